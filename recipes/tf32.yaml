# yaml-language-server: $schema=recipe.schema.json
doc: A linear layer on float32 tensors, which the tensor cores multiply with 10 bits of mantissa.
a: tf32
b: tf32
inputs:
  bias: {shape: [n], dtype: f32, default: 0}
epilogue: out = acc + bias
outputs: {out: f32}
shapes:
  - {m: 4096, n: 4096, k: 4096}
