# yaml-language-server: $schema=../../recipes/recipe.schema.json
doc: Stands for a user's new recipe. It must stay out of every tuning table.
a: bf16
b: bf16
inputs:
  bias: {shape: [n], dtype: bf16}
epilogue: |
  out = silu(acc + bias)
outputs: {out: bf16}
