# yaml-language-server: $schema=recipe.schema.json
doc: The down projection of gpt-oss's experts, weighted by the router and stored back in token order.
problem: ragged_m
scatter: true
a: bf16
b: {dtype: e2m1, scale: {dtype: e8m0, block: [1, 32]}}
inputs:
  bias: {shape: [e, n], dtype: bf16}
  router_weight: {shape: [m], dtype: f32}
epilogue: out = (acc + bias) * router_weight
outputs: {out: bf16}
shapes:
  - {m: 256, n: 2880, k: 2880, e: 32}
  - {m: 16384, n: 2880, k: 2880, e: 32}
