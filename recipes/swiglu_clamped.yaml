# yaml-language-server: $schema=recipe.schema.json
doc: The gated projection of gpt-oss, with its bias and limits. The rows of b alternate between gate and up.
a: bf16
b: bf16
inputs:
  bias: {shape: [n], dtype: bf16}
groups:
  pair: {axis: n, size: 2}
epilogue: |
  gate, up = split(acc + bias, pair)  # the bias is [n], so it goes in before the split
  gate = clamp_max(gate, 7)
  out = gate * sigmoid(1.702 * gate) * (clamp(up, -7, 7) + 1)
outputs: {out: bf16}
shapes:
  - {m: 8192, n: 5760, k: 2880}
