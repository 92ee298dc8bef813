# yaml-language-server: $schema=recipe.schema.json
doc: Gated MLP projection, quantised for the next fp8 GEMM.
a: bf16
b: bf16
inputs:
  bias: {shape: [n], dtype: bf16}
groups:
  pair: {axis: n, size: 2, order: chunked}
  block: {axis: n, size: 128}  # of y, so 256 columns of the product
epilogue: |
  gate, up = split(acc + bias, pair)
  y = silu(gate) * up
  scale = maximum(amax(abs(y), block), 1e-4) / 448
  out = y / scale
outputs: {out: e4m3, scale: f32}
shapes:
  - {m: 8192, n: 4096, k: 7168}
