# yaml-language-server: $schema=recipe.schema.json
doc: bf16 activations by mxfp4 weights.
a: bf16
b: {dtype: e2m1, scale: {dtype: e8m0, block: [1, 32]}}  # uint8 [N, K/2]; adds b_scale[N, K/32]
outputs: {out: bf16}
shapes:
  - {m: 1, n: 28672, k: 4096}
  - {m: 16, n: 28672, k: 4096}
  - {m: 64, n: 28672, k: 4096}
