# yaml-language-server: $schema=recipe.schema.json
doc: A gated MLP projection. b is cat([gate_weight, up_weight]).
a: bf16
b: bf16
groups:
  pair: {axis: n, size: 2, order: chunked}  # the first half of the columns, and the second
epilogue: |
  gate, up = split(acc, pair)
  out = silu(gate) * up
outputs: {out: bf16}  # [M, N/2]
shapes:
  - {m: 4096, n: 28672, k: 4096}
  - {m: 16384, n: 1536, k: 2048}
  - {m: 16, n: 28672, k: 4096}
