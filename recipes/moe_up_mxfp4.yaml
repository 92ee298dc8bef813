# yaml-language-server: $schema=recipe.schema.json
doc: |
  The gated projection of gpt-oss's experts, on its own tensors.
  b is gate_up_proj_blocks.flatten(-2), b_scale is gate_up_proj_scales, and bias is gate_up_proj_bias.
problem: ragged_m
gather: true
a: bf16
b: {dtype: e2m1, scale: {dtype: e8m0, block: [1, 32]}}
inputs:
  bias: {shape: [e, n], dtype: bf16}
groups:
  pair: {axis: n, size: 2}
epilogue: |
  gate, up = split(acc + bias, pair)
  gate = clamp_max(gate, 7)
  out = gate * sigmoid(1.702 * gate) * (clamp(up, -7, 7) + 1)
outputs: {out: bf16}
shapes:
  - {m: 256, n: 5760, k: 2880, e: 32}
  - {m: 16384, n: 5760, k: 2880, e: 32}
