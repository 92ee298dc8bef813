doc: The catalogue's w8a8_fp8, with the whole of K accumulated in the tensor core.
a: e4m3
b: e4m3
fast_accum: true
inputs:
  row_scale: {shape: [m], dtype: f32}
  col_scale: {shape: [n], dtype: f32}
epilogue: |
  out = acc * row_scale * col_scale
outputs: {out: bf16}
shapes:
  - {m: 8192, n: 8192, k: 8192}
