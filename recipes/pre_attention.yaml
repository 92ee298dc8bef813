# yaml-language-server: $schema=recipe.schema.json
name: pre_attention_$head${stream}
doc: |
  A Llama layer before its attention: RMSNorm, Q, K and V, and RoPE.
  Use the x that it returns as the residual, and that gradient is added in the norm's backward kernel.
matrix:
  head: [128, 64]
  stream: ["", _f32]  # the residual stream is float32 under autocast
arguments: [x, norm_weight, eps, wq, wk, wv, cos_table, sin_table, positions]
chain: |
  scaled, rstd = rms_factors${stream}(None, None, x, norm_weight, eps)
  q, k, v = qkv_rope_$head(scaled, wq, wk, wv, rstd, cos_table, sin_table, positions)
results: [x, q, k, v]
backward: save
