# yaml-language-server: $schema=recipe.schema.json
doc: |
  As cross_entropy, and keeps what cross_entropy_backward needs. Only the first `vocabulary` columns count.
  Each exponential is relative to its block's largest, so bf16 holds it to 8 bits however large the logits are.
a: bf16
b: bf16
inputs:
  target: {shape: [m], dtype: i64}
  vocabulary: int
groups:
  block: {axis: n, size: 64}
  whole: {axis: n, size: all}
epilogue: |
  z = where(col(acc) < vocabulary, acc, -inf)
  peak = maximum(amax(z, block), -1e30)  # finite even in a block beyond the vocabulary
  scaled = exp(z - peak)
  lse = logsumexp(peak + log(sum(scaled, block)), whole)
  picked = sum(where(col(acc) == target, acc, 0), whole)
  loss = where(target >= 0, lse - picked, 0)
outputs: {loss: f32, lse: f32, scaled: bf16, peak: f32}
shapes:
  - {m: 4096, n: 128256, k: 4096}
