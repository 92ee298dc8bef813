# yaml-language-server: $schema=recipe.schema.json
doc: The gradient of linear_gelu's pre. a is the next layer's output gradient, b that layer's weight.
layout: nn
a: bf16
b: bf16
inputs:
  pre: {shape: [m, n], dtype: bf16}
groups:
  rows: {axis: m, size: 128}
epilogue: |
  cdf = 0.5 * (1 + erf(pre * 0.7071067811865476))
  pdf = 0.3989422804014327 * exp(-0.5 * pre * pre)
  out = acc * (cdf + pre * pdf)
  bias_parts = sum(out, rows)  # bias_parts.sum(0) is the bias's gradient
outputs: {out: bf16, bias_parts: f32}
shapes:
  - {m: 16384, n: 4096, k: 1024}
