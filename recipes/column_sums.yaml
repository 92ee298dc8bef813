# yaml-language-server: $schema=recipe.schema.json
doc: The product, and the sum of each 128 rows of it.
a: bf16
b: bf16
groups:
  rows: {axis: m, size: 128}
epilogue: |
  out = acc
  sums = sum(acc, rows)  # a last, partial group sums its real rows only
outputs: {out: bf16, sums: f32}  # sums is [ceil(M/128), N]
shapes:
  - {m: 16384, n: 4096, k: 1024}
