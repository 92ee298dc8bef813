# yaml-language-server: $schema=recipe.schema.json
doc: |
  residual + dropout(a @ b.T + bias, p), for p below 1. The mask depends only on the seed and on
  each element's place, so a backward recipe can draw it again.
a: bf16
b: bf16
inputs:
  bias: {shape: [n], dtype: bf16}
  residual: {shape: [m, n], dtype: bf16}
  p: float
  seed: int
epilogue: |
  def dropout(x):
      return where(uniform(seed, x) < p, 0, x * (1 / (1 - p)))

  out = residual + dropout(acc + bias)
outputs: {out: bf16}
shapes:
  - {m: 8192, n: 4096, k: 4096}
