# yaml-language-server: $schema=recipe.schema.json
doc: fp8 operands, with a scale for each row of a and of b.
a: e4m3
b: e4m3
inputs:
  row_scale: {shape: [m], dtype: f32}
  col_scale: {shape: [n], dtype: f32}
epilogue: |
  out = acc * row_scale * col_scale  # these do not vary along K, so they can follow the sum
outputs: {out: bf16}
shapes:
  - {m: 8192, n: 8192, k: 8192}
