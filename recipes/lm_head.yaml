# yaml-language-server: $schema=recipe.schema.json
doc: |
  Cross-entropy without stored logits. A row's loss is
  torch.where(target >= 0, partial.logsumexp(-1) - picked.sum(-1), 0), which ignores a target of -100.
  For the mean, divide the sum by (target >= 0).sum().
a: bf16
b: bf16
inputs:
  target: {shape: [m], dtype: i64}
groups:
  block: {axis: n, size: 128}
epilogue: |
  partial = logsumexp(acc, block)
  picked = sum(where(col(acc) == target, acc, 0), block)  # 0 in all but the target's block
outputs: {partial: f32, picked: f32}
shapes:
  - {m: 4096, n: 128256, k: 4096}
