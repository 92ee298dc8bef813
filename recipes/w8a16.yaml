# yaml-language-server: $schema=recipe.schema.json
doc: bf16 activations by int8 weights, with one scale for each row of b.
a: bf16
b: {dtype: i8, scale: {dtype: bf16, block: [1, all]}}  # adds b_scale[N, 1]
outputs: {out: bf16}
shapes:
  - {m: 1, n: 28672, k: 4096}
  - {m: 16, n: 28672, k: 4096}
  - {m: 64, n: 28672, k: 4096}
