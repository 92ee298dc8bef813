# yaml-language-server: $schema=recipe.schema.json
doc: fp8 activations with a scale for each token, by symmetric 4-bit weights.
a: {dtype: e4m3, scale: {dtype: f32, block: [1, all]}}  # adds a_scale[M, 1]
b: {dtype: u4, scale: {dtype: bf16, block: [1, 128]}, zero: 8}
outputs: {out: bf16}
shapes:
  - {m: 16, n: 28672, k: 4096}
  - {m: 4096, n: 28672, k: 4096}
