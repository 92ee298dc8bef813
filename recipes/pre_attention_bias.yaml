# yaml-language-server: $schema=recipe.schema.json
name: pre_attention_bias_$head${stream}
doc: As pre_attention, with biases, as in Qwen2.
matrix:
  head: [128, 64]
  stream: ["", _f32]  # the residual stream is float32 under autocast
arguments: [x, norm_weight, eps, wq, wk, wv, cos_table, sin_table, positions, bq, bk, bv]
chain: |
  scaled, rstd = rms_factors${stream}(None, None, x, norm_weight, eps)
  q, k, v = qkv_rope_$head(scaled, wq, wk, wv, rstd, cos_table, sin_table, positions, bq, bk, bv)
results: [x, q, k, v]
backward: save
