# yaml-language-server: $schema=recipe.schema.json
doc: A linear layer and squared ReLU.
a: bf16
b: bf16
inputs:
  bias: {shape: [n], dtype: bf16}
epilogue: |
  out = relu(acc + bias) ** 2  # a whole power multiplies
outputs: {out: bf16}
shapes:
  - {m: 8192, n: 16384, k: 4096}
