# yaml-language-server: $schema=recipe.schema.json
doc: |
  The two factors of an RMSNorm of x, as residual_norm gives them. It has no product: a chain passes None for a and b.
a: bf16
b: bf16
inputs:
  x: {shape: [m, n], dtype: bf16}
  weight: {shape: [n], dtype: bf16}
  eps: float
groups:
  whole: {axis: n, size: all}
epilogue: |
  scaled = x * weight
  rstd = rsqrt(mean(x * x, whole) + eps)
outputs: {scaled: bf16, rstd: f32}
shapes:
  - {m: 8192, n: 4096, k: 16}
