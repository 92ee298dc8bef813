# yaml-language-server: $schema=recipe.schema.json
doc: Two linear layers with GELU between them.
arguments: [x, up, up_bias, down, down_bias]
chain: |
  hidden, pre = linear_gelu(x, up, up_bias)
  out = linear(hidden, down, down_bias)
results: [out]
backward: save
shapes:
  - {m: 16384, n: 4096, k: 1024}
