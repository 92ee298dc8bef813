# yaml-language-server: $schema=recipe.schema.json
doc: SwiGLU from a checkpoint's own two weights. rstd is the row factor of an RMSNorm, or None.
a: bf16
b: {dtype: bf16, parts: [w_gate, w_up]}
inputs:
  rstd: {shape: [m], dtype: f32, default: 1}
epilogue: |
  gate, up = parts(acc * rstd)
  out = silu(gate) * up
outputs: {out: bf16}
shapes:
  - {m: 4096, n: 28672, k: 4096}
