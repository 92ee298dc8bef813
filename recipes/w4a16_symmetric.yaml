# yaml-language-server: $schema=recipe.schema.json
doc: bf16 activations by symmetric 4-bit weights, each worth (q - 8) * b_scale.
a: bf16
b: {dtype: u4, scale: {dtype: bf16, block: [1, 128]}, zero: 8}
outputs: {out: bf16}
shapes:
  - {m: 1, n: 28672, k: 4096}
  - {m: 16, n: 28672, k: 4096}
  - {m: 64, n: 28672, k: 4096}
