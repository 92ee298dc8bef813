# yaml-language-server: $schema=recipe.schema.json
doc: |
  Draws each row's token from softmax(logits / temperature), by Gumbel's trick. The logits are never stored.
  A temperature is positive. The seed is a tensor, so that a captured graph can draw anew.
a: bf16
b: bf16
inputs:
  seed: {shape: [], dtype: i64}
  temperature: {shape: [m], dtype: f32, default: 1}
groups:
  vocabulary: {axis: n, size: all}
epilogue: |
  noise = -log(-log(uniform(seed, acc)))
  token = argmax(acc * (1 / temperature) + noise, vocabulary)
outputs: {token: i64}
shapes:
  - {m: 16, n: 128256, k: 4096}
