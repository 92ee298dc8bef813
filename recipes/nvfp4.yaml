# yaml-language-server: $schema=recipe.schema.json
doc: bf16 activations by nvfp4 weights. quantize_b(x, tensor_scale=True) gives b, b_scale and tensor_scale.
a: bf16
b: {dtype: e2m1, scale: {dtype: e4m3, block: [1, 16]}}
inputs:
  tensor_scale: {shape: [], dtype: f32}
epilogue: out = acc * tensor_scale
outputs: {out: bf16}
shapes:
  - {m: 1, n: 28672, k: 4096}
  - {m: 16, n: 28672, k: 4096}
  - {m: 64, n: 28672, k: 4096}
