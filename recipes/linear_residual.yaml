# yaml-language-server: $schema=recipe.schema.json
doc: A linear layer with no bias, added to the residual.
a: bf16
b: bf16
inputs:
  residual: {shape: [m, n], dtype: bf16}
epilogue: |
  out = acc + residual
outputs: {out: bf16}
shapes:
  - {m: 8192, n: 4096, k: 14336}
