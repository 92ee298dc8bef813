# yaml-language-server: $schema=../../recipes/recipe.schema.json
doc: The catalogue's linear, with the same bits at every batch size.
batch_invariant: true
a: bf16
b: bf16
inputs:
  bias: {shape: [n], dtype: bf16}
epilogue: |
  out = acc + bias
outputs: {out: bf16}
