# yaml-language-server: $schema=recipe.schema.json
name: qkv_norm_rope_$head
doc: As qkv_rope, with no biases, and with RMSNorm over each head of Q and K before the rotation, as in Qwen3.
matrix:
  head: [128, 64]
a: bf16
b: {dtype: bf16, parts: [wq, wk, wv]}
inputs:
  rstd: {shape: [m], dtype: f32, default: 1}
  cos_table: {shape: [any, $head], dtype: bf16}
  sin_table: {shape: [any, $head], dtype: bf16}
  positions: int
  q_weight: {shape: [$head], dtype: bf16}
  k_weight: {shape: [$head], dtype: bf16}
  q_eps: float
  k_eps: float
groups:
  head: {axis: n, size: $head}
  halves: {axis: n, size: 2, order: chunked, within: $head}
epilogue: |
  def norm(x, weight, eps):
      return x * rsqrt(mean(x * x, head) + eps) * weight[col(x) % $head]

  def rope(x):
      lo, hi = split(x, halves)
      at, i = row(lo) % clamp(positions, 1, 2147483647), col(lo) % ($head // 2)
      c, s = cos_table[at, i], sin_table[at, i]
      return join(lo * c - hi * s, hi * c + lo * s, halves)

  zq, zk, v = parts(acc * rstd)
  q, k = rope(norm(zq, q_weight, q_eps)), rope(norm(zk, k_weight, k_eps))
outputs: {q: bf16, k: bf16, v: bf16}
shapes:
  - {m: 8192, n: [4096, 1024, 1024], k: 4096}
