# yaml-language-server: $schema=recipe.schema.json
doc: Each expert's product, stored back in token order.
problem: ragged_m
scatter: true
a: bf16
b: bf16
outputs: {out: bf16}
shapes:
  - {m: 65536, n: 2048, k: 768, e: 128}
