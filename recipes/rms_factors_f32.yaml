# yaml-language-server: $schema=recipe.schema.json
doc: As rms_factors, for the float32 residual stream that a model has under autocast.
a: bf16
b: bf16
inputs:
  x: {shape: [m, n], dtype: f32}
  weight: {shape: [n], dtype: f32}
  eps: float
groups:
  whole: {axis: n, size: all}
epilogue: |
  scaled = x * weight
  rstd = rsqrt(mean(x * x, whole) + eps)
outputs: {scaled: bf16, rstd: f32}
shapes:
  - {m: 8192, n: 4096, k: 16}
