# yaml-language-server: $schema=recipe.schema.json
doc: |
  Adds the residual, and does the next RMSNorm but for its row factor.
  The norm's result is scaled * rstd, so the next recipe takes `scaled` as its `a`, and multiplies acc by `rstd`.
a: bf16
b: bf16
inputs:
  residual: {shape: [m, n], dtype: bf16}
  weight: {shape: [n], dtype: bf16}
  eps: float
groups:
  whole: {axis: n, size: all}
epilogue: |
  out = acc + residual
  scaled = out * weight
  rstd = rsqrt(mean(out * out, whole) + eps)
outputs: {out: bf16, scaled: bf16, rstd: f32}
shapes:
  - {m: 8192, n: 4096, k: 4096}
