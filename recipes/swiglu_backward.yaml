# yaml-language-server: $schema=recipe.schema.json
doc: The gradient of swiglu_train's saved product. a is the MLP output's gradient, b the down projection's weight.
layout: nn
a: bf16
b: bf16
inputs:
  saved: {shape: [m, 2*n], dtype: bf16}
groups:
  pair: {axis: n, size: 2, order: chunked}
epilogue: |
  gate, up = split(saved, pair)
  s = sigmoid(gate)
  d_gate = acc * up * s * (1 + gate * (1 - s))
  d_up = acc * gate * s
  out = join(d_gate, d_up, pair)
outputs: {out: bf16}  # [M, 2N], laid out like saved
shapes:
  - {m: 4096, n: 14336, k: 4096}
