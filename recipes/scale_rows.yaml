# yaml-language-server: $schema=recipe.schema.json
doc: Multiplies each row of x by its factor. It has no product, so pass a [M, 0] and b [N, 0].
a: bf16
b: bf16
inputs:
  x: {shape: [m, n], dtype: bf16}
  factor: {shape: [m], dtype: f32}
epilogue: |
  out = x * factor
outputs: {out: bf16}
shapes:
  - {m: 16384, n: 4096, k: 16}
