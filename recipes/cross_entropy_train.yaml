# yaml-language-server: $schema=recipe.schema.json
doc: |
  The logits' exponentials, relative to a shift for each row: softmax is scaled / total.
  Only the first `vocabulary` columns count.
a: bf16
b: bf16
inputs:
  shift: {shape: [m], dtype: f32}
  vocabulary: int
groups:
  whole: {axis: n, size: all}
epilogue: |
  scaled = where(col(acc) < vocabulary, exp(acc - shift), 0)
  total = sum(scaled, whole)
outputs: {scaled: bf16, total: f32}
shapes:
  - {m: 4096, n: 128256, k: 4096}
