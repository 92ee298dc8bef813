# yaml-language-server: $schema=recipe.schema.json
name: rms_norm${stream}
doc: RMSNorm alone, as after a model's last layer.
matrix:
  stream: ["", _f32]  # the residual stream is float32 under autocast
arguments: [x, weight, eps]
chain: |
  scaled, rstd = rms_factors${stream}(None, None, x, weight, eps)
  out = scale_rows(None, None, scaled, rstd)
results: [out]
backward: save
