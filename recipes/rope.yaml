# yaml-language-server: $schema=recipe.schema.json
doc: |
  A QKV projection with heads of 128, which rotates adjacent pairs in the first 5120 columns (Q and K).
  The weights of transformers pair the two halves of a head, so interleave the rows of Q and K first:
  w.unflatten(0, (-1, 2, 64)).transpose(1, 2).flatten(0, 2).
  A position past the end of the tables, or a negative one, gives zeros in Q and K.
a: bf16
b: bf16
inputs:
  position: {shape: [m], dtype: i32}
  cos_table: {shape: [any, 64], dtype: f32}
  sin_table: {shape: [any, 64], dtype: f32}
groups:
  pair: {axis: n, size: 2}
epilogue: |
  x, y = split(acc, pair)
  c = cos_table[position, col(x) % 64]  # col(x) counts pairs
  s = sin_table[position, col(x) % 64]
  rotated = join(x * c - y * s, x * s + y * c, pair)
  out = where(col(acc) < 5120, rotated, acc)  # 32 query heads and 8 key heads
outputs: {out: bf16}
shapes:
  - {m: 8192, n: 6144, k: 4096}
