# yaml-language-server: $schema=recipe.schema.json
name: pre_experts${stream}
doc: A layer's output projection with its residual, and the RMSNorm of that, which a router and its experts both take.
matrix:
  stream: ["", _f32]  # the residual stream is float32 under autocast
arguments: [attention, w_out, residual, norm_weight, eps]
chain: |
  x, scaled, rstd = residual_norm${stream}(attention, w_out, residual, norm_weight, eps)
  normed = scale_rows(None, None, scaled, rstd)
results: [x, normed]
backward: save
