# yaml-language-server: $schema=recipe.schema.json
doc: As linear_residual, for a float32 residual stream.
a: bf16
b: bf16
inputs:
  residual: {shape: [m, n], dtype: f32}
epilogue: |
  out = acc + residual
outputs: {out: f32}
shapes:
  - {m: 8192, n: 4096, k: 14336}
