# yaml-language-server: $schema=../../recipes/recipe.schema.json
doc: The experts' products alone, as torch._grouped_mm computes them.
problem: ragged_m
a: bf16
b: bf16
outputs: {out: bf16}
shapes:
  - {m: 65536, n: 1536, k: 2048, e: 128}
  - {m: 16384, n: 28672, k: 4096, e: 8}
  - {m: 1024, n: 1536, k: 2048, e: 128}
