# yaml-language-server: $schema=recipe.schema.json
doc: F.linear, with gradients.
arguments: [x, weight, bias]
chain: |
  out = linear(x, weight, bias)
results: [out]
backward: save
