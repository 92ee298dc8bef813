# yaml-language-server: $schema=recipe.schema.json
doc: As moe_up, times the router's weight. Applied here, its gradient needs no product of the down projection saved.
problem: ragged_m
gather: true
a: bf16
b: bf16
inputs:
  router_weight: {shape: [m], dtype: f32}  # in the order of `gather`
groups:
  pair: {axis: n, size: 2, order: chunked}
epilogue: |
  gate, up = split(acc, pair)
  out = silu(gate) * up * router_weight
outputs: {out: bf16}
shapes:
  - {m: 65536, n: 1536, k: 2048, e: 128}
