# yaml-language-server: $schema=recipe.schema.json
doc: One product for each batch.
problem: batched  # a is [E, M, K] and b is [E, N, K]
a: bf16
b: bf16
outputs: {out: bf16}
shapes:
  - {m: 2048, n: 2048, k: 2048, e: 16}
