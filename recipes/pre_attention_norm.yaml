# yaml-language-server: $schema=recipe.schema.json
name: pre_attention_norm_$head${stream}
doc: As pre_attention, with RMSNorm over each head of Q and K, as in Qwen3.
matrix:
  head: [128, 64]
  stream: ["", _f32]  # the residual stream is float32 under autocast
arguments: [x, norm_weight, eps, wq, wk, wv, cos_table, sin_table, positions, q_weight, k_weight, q_eps, k_eps]
chain: |
  scaled, rstd = rms_factors${stream}(None, None, x, norm_weight, eps)
  q, k, v = qkv_norm_rope_$head(scaled, wq, wk, wv, rstd, cos_table, sin_table, positions, q_weight, k_weight, q_eps, k_eps)
results: [x, q, k, v]
backward: save
