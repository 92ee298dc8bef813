# yaml-language-server: $schema=recipe.schema.json
doc: A gated MLP projection. The rows of b alternate between gate and up.
a: bf16
b: bf16
groups:
  pair: {axis: n, size: 2, order: interleaved}  # even columns, and odd ones
epilogue: |
  gate, up = split(acc, pair)
  out = silu(gate) * up
outputs: {out: bf16}
shapes:
  - {m: 4096, n: 28672, k: 4096}
  - {m: 16384, n: 1536, k: 2048}
  - {m: 16, n: 28672, k: 4096}
