# yaml-language-server: $schema=recipe.schema.json
doc: GELU of a linear layer, with gradients. Where another linear layer follows, gelu_mlp saves a pass over memory.
arguments: [x, weight, bias]
chain: |
  out, pre = linear_gelu(x, weight, bias)
results: [out]
backward: save
