# yaml-language-server: $schema=recipe.schema.json
doc: The product as mxfp8, which is e4m3 with a power of two for each 32 columns.
a: bf16
b: bf16
groups:
  block: {axis: n, size: 32}
epilogue: |
  # Divide by the scale as it will be stored. e8m0 rounds up, so nothing saturates.
  # The floor keeps the scale of a block of zeros a normal f32.
  scale = cast(maximum(amax(abs(acc), block) / 448, 2 ** -126), e8m0)
  out = acc / scale
outputs: {out: e4m3, scale: e8m0}
shapes:
  - {m: 8192, n: 7168, k: 2048}
