# yaml-language-server: $schema=recipe.schema.json
doc: Adds the residual, and starts the next RMSNorm with partial sums of squares.
a: bf16
b: bf16
inputs:
  residual: {shape: [m, n], dtype: bf16}
groups:
  block: {axis: n, size: 128}
epilogue: |
  out = acc + residual
  sumsq = sum(out * out, block)  # rsqrt(sumsq.sum(-1) / N + eps) is rmsnorm_swiglu's rstd
outputs: {out: bf16, sumsq: f32}
shapes:
  - {m: 8192, n: 4096, k: 4096}
