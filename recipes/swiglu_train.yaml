# yaml-language-server: $schema=recipe.schema.json
doc: As swiglu, and keeps the product for swiglu_backward.
a: bf16
b: bf16
groups:
  pair: {axis: n, size: 2, order: chunked}
epilogue: |
  saved = acc
  gate, up = split(acc, pair)
  out = silu(gate) * up
outputs: {out: bf16, saved: bf16}  # [M, N/2] and [M, N]
shapes:
  - {m: 4096, n: 28672, k: 4096}
