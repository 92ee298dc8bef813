# yaml-language-server: $schema=recipe.schema.json
doc: As cross_entropy_train, for the first offsets[0] rows of a list, and gives their largest logits. b is [1, N, K].
problem: ragged_m
gather: true
scatter: true
a: bf16
b: bf16
inputs:
  shift: {shape: [m], dtype: f32}
  vocabulary: int
groups:
  whole: {axis: n, size: all}
epilogue: |
  z = where(col(acc) < vocabulary, acc, -inf)
  scaled = exp(z - shift)
  total = sum(scaled, whole)
  peak = amax(z, whole)
outputs: {scaled: bf16, total: f32, peak: f32}
shapes:
  - {m: 256, n: 128256, k: 4096, e: 1}
