# yaml-language-server: $schema=recipe.schema.json
doc: Each row's loss, which is 0 where its target is negative, as -100 is. The logits are never stored.
a: bf16
b: bf16
inputs:
  target: {shape: [m], dtype: i64}
groups:
  vocabulary: {axis: n, size: all}
epilogue: |
  lse = logsumexp(acc, vocabulary)
  picked = sum(where(col(acc) == target, acc, 0), vocabulary)
  loss = where(target >= 0, lse - picked, 0)
outputs: {loss: f32, lse: f32}
shapes:
  - {m: 4096, n: 128256, k: 4096}
