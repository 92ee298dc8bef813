# yaml-language-server: $schema=recipe.schema.json
doc: RMSNorm, then swiglu. Multiply the norm's weight into b beforehand.
a: bf16
b: bf16
inputs:
  rstd: {shape: [m], dtype: f32}
groups:
  pair: {axis: n, size: 2, order: chunked}
epilogue: |
  # Scaling a row of a scales that row of the product, so the norm can wait until here.
  gate, up = split(acc * rstd, pair)
  out = silu(gate) * up
outputs: {out: bf16}
shapes:
  - {m: 4096, n: 28672, k: 4096}
