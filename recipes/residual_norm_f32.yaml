# yaml-language-server: $schema=recipe.schema.json
doc: As residual_norm, for a float32 residual stream.
a: bf16
b: bf16
inputs:
  residual: {shape: [m, n], dtype: f32}
  weight: {shape: [n], dtype: f32}
  eps: float
groups:
  whole: {axis: n, size: all}
epilogue: |
  out = acc + residual
  scaled = out * weight
  rstd = rsqrt(mean(out * out, whole) + eps)
outputs: {out: f32, scaled: bf16, rstd: f32}
shapes:
  - {m: 8192, n: 4096, k: 4096}
