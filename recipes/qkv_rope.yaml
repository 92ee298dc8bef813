# yaml-language-server: $schema=recipe.schema.json
name: qkv_rope_$head
doc: |
  Q, K and V from a checkpoint's own weights, with RoPE from the tables that transformers gives a layer.
  Row i takes row i % positions of those. rstd is the row factor of an RMSNorm, or None.
matrix:
  head: [128, 64]
a: bf16
b: {dtype: bf16, parts: [wq, wk, wv]}
inputs:
  rstd: {shape: [m], dtype: f32, default: 1}
  cos_table: {shape: [any, $head], dtype: bf16}
  sin_table: {shape: [any, $head], dtype: bf16}
  positions: int
  bq: {shape: [wq], dtype: bf16, default: 0}
  bk: {shape: [wk], dtype: bf16, default: 0}
  bv: {shape: [wv], dtype: bf16, default: 0}
groups:
  halves: {axis: n, size: 2, order: chunked, within: $head}
epilogue: |
  def rope(x):
      lo, hi = split(x, halves)
      at, i = row(lo) % clamp(positions, 1, 2147483647), col(lo) % ($head // 2)
      c, s = cos_table[at, i], sin_table[at, i]
      return join(lo * c - hi * s, hi * c + lo * s, halves)

  zq, zk, zv = parts(acc * rstd)
  q, k, v = rope(zq + bq), rope(zk + bk), zv + bv
outputs: {q: bf16, k: bf16, v: bf16}
shapes:
  - {m: 8192, n: [4096, 1024, 1024], k: 4096}
