# yaml-language-server: $schema=recipe.schema.json
doc: A linear layer with a low-rank update. a2 is x @ down.T times the update's scale, and b2 is its up weight.
a: bf16
b: bf16
terms: 2
inputs:
  bias: {shape: [n], dtype: bf16, default: 0}
epilogue: out = acc + bias
outputs: {out: bf16}
shapes:
  - {m: 8192, n: 4096, k: [4096, 16]}
