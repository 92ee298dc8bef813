# yaml-language-server: $schema=recipe.schema.json
doc: A query or key projection, with RMSNorm over each head of 128.
a: bf16
b: bf16
inputs:
  weight: {shape: [128], dtype: bf16}  # a shape of plain numbers makes a table, which is indexed
groups:
  head: {axis: n, size: 128}
epilogue: |
  rstd = rsqrt(mean(acc * acc, head) + 1e-6)
  out = acc * rstd * weight[col(acc) % 128]  # rstd is broadcast over its head
outputs: {out: bf16}
shapes:
  - {m: 8192, n: 4096, k: 2048}
