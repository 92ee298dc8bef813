# yaml-language-server: $schema=recipe.schema.json
doc: |
  Each expert's weight gradient, from fp8 operands that are transposed and quantised along the tokens.
  Every offset must be a multiple of 128. An expert that starts or ends elsewhere gets NaN.
problem: ragged_k
layout: nt  # K, the tokens, is contiguous
a: {dtype: e4m3, scale: {dtype: f32, block: [1, 128]}}
b: {dtype: e4m3, scale: {dtype: f32, block: [1, 128]}}
outputs: {out: f32}
shapes:
  - {m: 4096, n: 7168, k: 32768, e: 8}
