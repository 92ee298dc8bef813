# yaml-language-server: $schema=recipe.schema.json
doc: The product times global_scale as nvfp4, which is e2m1 with an e4m3 scale for each 16 columns.
a: bf16
b: bf16
inputs:
  global_scale: {shape: [], dtype: f32}  # usually 448 * 6 over the largest magnitude expected
groups:
  block: {axis: n, size: 16}
epilogue: |
  y = acc * global_scale
  # 6 is the largest e2m1, and 2 ** -9 the smallest e4m3.
  scale = cast(maximum(amax(abs(y), block) / 6, 2 ** -9), e4m3)
  out = y / scale
outputs: {out: e2m1, scale: e4m3}  # out is uint8 [M, N/2], two values a byte
shapes:
  - {m: 8192, n: 7168, k: 2048}
