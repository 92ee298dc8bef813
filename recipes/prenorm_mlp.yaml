# yaml-language-server: $schema=recipe.schema.json
doc: Llama's whole MLP block, x + mlp(rms_norm(x)), on a checkpoint's own weights.
arguments: [x, norm_weight, w_gate, w_up, w_down, eps]
chain: |
  scaled, rstd = rms_factors(None, None, x, norm_weight, eps)
  hidden = swiglu_parts(scaled, w_gate, w_up, rstd)
  out = linear_residual(hidden, w_down, x)
results: [out]
backward: save
shapes:
  - {m: 8192, n: 28672, k: 4096}
  - {m: 8192, n: 16384, k: 2048}
