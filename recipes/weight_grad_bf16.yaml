# yaml-language-server: $schema=recipe.schema.json
doc: As weight_grad, for a bf16 gradient.
layout: tn
a: bf16
b: bf16
inputs:
  grad: {shape: [m, n], dtype: bf16}
epilogue: |
  out = grad + acc
outputs: {out: bf16}
shapes:
  - {m: 128256, n: 4096, k: 4096}
