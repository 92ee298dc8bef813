# yaml-language-server: $schema=recipe.schema.json
doc: The product as fp8, with an f32 scale for each 128 columns.
a: bf16
b: bf16
groups:
  block: {axis: n, size: 128}
epilogue: |
  # 448 is the largest e4m3. The floor keeps a block of zeros from dividing by zero.
  scale = maximum(amax(abs(acc), block), 1e-4) / 448
  out = acc / scale
outputs: {out: e4m3, scale: f32}
shapes:
  - {m: 8192, n: 7168, k: 2048}
