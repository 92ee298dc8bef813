# yaml-language-server: $schema=recipe.schema.json
doc: |
  The rest of a Llama layer after its attention: the output projection and its residual, then the MLP block.
  The norm takes no pass of its own in either direction.
arguments: [attention, w_out, residual, norm_weight, w_gate, w_up, w_down, eps]
chain: |
  x, scaled, rstd = residual_norm(attention, w_out, residual, norm_weight, eps)
  hidden = swiglu_parts(scaled, w_gate, w_up, rstd)
  out = linear_residual(hidden, w_down, x)
results: [out]
backward: save
