# yaml-language-server: $schema=../../recipes/recipe.schema.json
name: rmsnorm_rope_$pairs
doc: RMSNorm, then a QKV projection that rotates adjacent pairs in its first `rotated` columns.
matrix:
  pairs: [32, 64]  # of a head
a: bf16
b: bf16
inputs:
  rstd: {shape: [m], dtype: f32}
  position: {shape: [m], dtype: i32}
  cos_table: {shape: [any, $pairs], dtype: f32}
  sin_table: {shape: [any, $pairs], dtype: f32}
  rotated: float
groups:
  pair: {axis: n, size: 2}
epilogue: |
  h = acc * rstd
  x, y = split(h, pair)
  c = cos_table[position, col(x) % $pairs]
  s = sin_table[position, col(x) % $pairs]
  out = where(col(acc) < rotated, join(x * c - y * s, x * s + y * c, pair), h)
outputs: {out: bf16}
