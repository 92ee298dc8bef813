# yaml-language-server: $schema=recipe.schema.json
doc: As post_attention, for a float32 residual stream.
arguments: [attention, w_out, residual, norm_weight, w_gate, w_up, w_down, eps]
chain: |
  x, scaled, rstd = residual_norm_f32(attention, w_out, residual, norm_weight, eps)
  hidden = swiglu_parts(scaled, w_gate, w_up, rstd)
  out = linear_residual_f32(hidden, w_down, x)
results: [out]
backward: save
