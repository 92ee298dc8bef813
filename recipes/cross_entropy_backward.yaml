# yaml-language-server: $schema=recipe.schema.json
doc: The logits' gradient, which may overwrite `scaled`. It has no product, so pass a [M, 0] and b [N, 0].
a: bf16
b: bf16
inputs:
  scaled: {shape: [m, n], dtype: bf16}
  peak: {shape: [m, n/block], dtype: f32}
  lse: {shape: [m], dtype: f32}
  target: {shape: [m], dtype: i64}
  d_loss: {shape: [m], dtype: f32}
groups:
  block: {axis: n, size: 64}
epilogue: |
  out = (scaled * exp(peak - lse) - (col(scaled) == target)) * d_loss
outputs: {out: bf16}
shapes:
  - {m: 4096, n: 128256, k: 16}
