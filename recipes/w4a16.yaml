# yaml-language-server: $schema=recipe.schema.json
doc: bf16 activations by 4-bit weights, each worth (q - b_zero) * b_scale.
a: bf16
b:
  dtype: u4                              # uint8 [N, K/2]
  scale: {dtype: bf16, block: [1, 128]}  # adds b_scale[N, K/128]
  zero: true                             # adds b_zero, like b_scale
outputs: {out: bf16}
shapes:
  - {m: 1, n: 28672, k: 4096}
  - {m: 16, n: 28672, k: 4096}
  - {m: 64, n: 28672, k: 4096}
