# yaml-language-server: $schema=recipe.schema.json
doc: alpha * (a @ b) + beta * c, as torch.addmm.
layout: nn
a: bf16
b: bf16
inputs:
  c: {shape: [m, n], dtype: bf16}
  alpha: float  # a Python number, given at each call
  beta: float
epilogue: |
  # With beta = 0, a NaN in c must not reach the result.
  out = alpha * acc + where(beta == 0, 0, beta * c)
outputs: {out: bf16}
shapes:
  - {m: 4096, n: 4096, k: 4096}
