# yaml-language-server: $schema=recipe.schema.json
name: qkv_norm_$head
doc: As qkv, with RMSNorm over each head of Q and K before the rotation, as in Qwen3.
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
  q_weight: {shape: [$head], dtype: bf16}
  k_weight: {shape: [$head], dtype: bf16}
  eps: float
  bq: {shape: [wq], dtype: bf16, default: 0}
  bk: {shape: [wk], dtype: bf16, default: 0}
  bv: {shape: [wv], dtype: bf16, default: 0}
groups:
  head: {axis: n, size: $head}
  halves: {axis: n, size: 2, order: chunked, within: $head}
epilogue: |
  def norm(x, weight):
      return x * rsqrt(mean(x * x, head) + eps) * weight[col(x) % $head]

  def rope(x):
      lo, hi = split(x, halves)
      i = col(lo) % ($head // 2)
      c, s = cos_table[position, i], sin_table[position, i]
      return join(lo * c - hi * s, hi * c + lo * s, halves)

  zq, zk, zv = parts(acc * rstd)
  q, k, v = rope(norm(zq + bq, q_weight)), rope(norm(zk + bk, k_weight)), zv + bv
outputs:
  q: bf16
  k: {dtype: bf16, scatter: slot}
  v: {dtype: bf16, scatter: slot}
shapes:
  - {m: 8192, n: [4096, 1024, 1024], k: 4096}
