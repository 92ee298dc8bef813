# yaml-language-server: $schema=recipe.schema.json
doc: Adds a.T @ b to an f32 gradient. Pass out=grad to accumulate in place.
layout: tn  # a is the output's gradient and b the layer's input, both with a row for each token
a: bf16
b: bf16
inputs:
  grad: {shape: [m, n], dtype: f32}
epilogue: |
  out = grad + acc
outputs: {out: f32}
shapes:
  - {m: 4096, n: 4096, k: 8192}
