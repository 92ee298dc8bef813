# yaml-language-server: $schema=recipe.schema.json
doc: The product with weights in BitBLAS's pre-tiled order. Make them once, with pretiled.pack_b(weight).
a: f16
b: {dtype: f16, transform: intra_warp}  # [N/16, K/16, 16, 16]
outputs: {out: f16}
shapes:
  - {m: 4096, n: 4096, k: 4096}
  - {m: 16, n: 4096, k: 4096}
