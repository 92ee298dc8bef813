# yaml-language-server: $schema=recipe.schema.json
name: qkv_$head
doc: |
  Q, K and V from a checkpoint's own weights, RoPE as transformers has it, and the write to the KV cache.
  rstd is the row factor of an RMSNorm, or None. K and V go to the rows `slot` of the caches, which are given in `out`.
  The tables are those of transformers' rotary embedding. A position past their end gives zeros in Q and K.
matrix:
  head: [128, 64]
a: bf16
b: {dtype: bf16, parts: [wq, wk, wv]}
inputs:
  rstd: {shape: [m], dtype: f32, default: 1}
  position: {shape: [m], dtype: i64}
  slot: {shape: [m], dtype: i64}
  cos_table: {shape: [any, $head], dtype: f32}
  sin_table: {shape: [any, $head], dtype: f32}
  bq: {shape: [wq], dtype: bf16, default: 0}
  bk: {shape: [wk], dtype: bf16, default: 0}
  bv: {shape: [wv], dtype: bf16, default: 0}
groups:
  halves: {axis: n, size: 2, order: chunked, within: $head}
epilogue: |
  def rope(x):
      lo, hi = split(x, halves)
      i = col(lo) % ($head // 2)
      c, s = cos_table[position, i], sin_table[position, i]
      return join(lo * c - hi * s, hi * c + lo * s, halves)

  zq, zk, zv = parts(acc * rstd)
  q, k, v = rope(zq + bq), rope(zk + bk), zv + bv
outputs:
  q: bf16
  k: {dtype: bf16, scatter: slot}
  v: {dtype: bf16, scatter: slot}
shapes:
  - {m: 8192, n: [4096, 1024, 1024], k: 4096}
