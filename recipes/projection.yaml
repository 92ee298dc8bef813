# yaml-language-server: $schema=recipe.schema.json
doc: A linear layer with no bias, with gradients.
arguments: [x, weight]
chain: |
  out = matmul_nt_bf16(x, weight)
results: [out]
backward: save
shapes:
  - {m: 8192, n: 4096, k: 4096}
