# yaml-language-server: $schema=recipe.schema.json
doc: The most likely token of each row. The logits are never stored.
a: bf16
b: bf16
groups:
  vocabulary: {axis: n, size: all}
epilogue: token = argmax(acc, vocabulary)
outputs: {token: i64}
shapes:
  - {m: 16, n: 128256, k: 4096}
