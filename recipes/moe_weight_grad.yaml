# yaml-language-server: $schema=recipe.schema.json
doc: Each expert's weight gradient. a is the output's gradient and b the input, both sorted by expert.
problem: ragged_k  # a is [K, M] and b is [K, N]; offsets[E] divides K among the experts
a: bf16
b: bf16
outputs: {out: bf16}  # [E, M, N]
shapes:
  - {m: 1536, n: 2048, k: 65536, e: 128}
