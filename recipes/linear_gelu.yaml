# yaml-language-server: $schema=recipe.schema.json
doc: A linear layer and GELU, keeping GELU's input for the backward pass.
a: bf16
b: bf16
inputs:
  bias: {shape: [n], dtype: bf16}
epilogue: |
  pre = acc + bias
  out = gelu(pre)
outputs: {out: bf16, pre: bf16}  # returned in this order
shapes:
  - {m: 8192, n: 16384, k: 4096}
  - {m: 16384, n: 4096, k: 1024}
