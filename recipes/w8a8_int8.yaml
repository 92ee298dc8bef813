# yaml-language-server: $schema=recipe.schema.json
doc: int8 operands, with a scale for each row of a and of b.
a: i8
b: i8
inputs:
  row_scale: {shape: [m], dtype: f32}
  col_scale: {shape: [n], dtype: f32}
epilogue: |
  out = acc * row_scale * col_scale  # acc is an exact integer until it meets a float
outputs: {out: bf16}
shapes:
  - {m: 8192, n: 8192, k: 8192}
