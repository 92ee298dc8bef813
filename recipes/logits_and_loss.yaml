# yaml-language-server: $schema=recipe.schema.json
doc: As cross_entropy, and it also stores the logits.
a: bf16
b: bf16
inputs:
  target: {shape: [m], dtype: i64}
groups:
  vocabulary: {axis: n, size: all}
epilogue: |
  logits = acc
  picked = sum(where(col(acc) == target, acc, 0), vocabulary)
  loss = where(target >= 0, logsumexp(acc, vocabulary) - picked, 0)
outputs: {logits: bf16, loss: f32}
backward: recompute
shapes:
  - {m: 4096, n: 128256, k: 4096}
