# yaml-language-server: $schema=recipe.schema.json
doc: |
  The gated projection of DeepSeek's fp8 experts. b[e] is cat([gate_weight, up_weight]), and b_scale[e] the same of
  their weight_scale_inv. The results are the a and a_scale of moe_down_fp8.
problem: ragged_m
gather: true
a: {dtype: e4m3, scale: {dtype: f32, block: [1, 128]}}
b: {dtype: e4m3, scale: {dtype: f32, block: [128, 128]}}
groups:
  pair: {axis: n, size: 2, order: chunked}
  block: {axis: n, size: 128}
epilogue: |
  gate, up = split(acc, pair)
  y = silu(gate) * up
  scale = maximum(amax(abs(y), block), 1e-4) / 448
  out = y / scale
outputs: {out: e4m3, scale: f32}
shapes:
  - {m: 256, n: 4096, k: 7168, e: 32}
  - {m: 16384, n: 4096, k: 7168, e: 32}
