# yaml-language-server: $schema=recipe.schema.json
doc: An fp8 result under delayed scaling, with the whole tensor's amax for the next step's scale.
a: bf16
b: bf16
inputs:
  scale: {shape: [], dtype: f32}
groups:
  across: {axis: n, size: all}
  down: {axis: m, size: all}
epilogue: |
  out = acc * scale
  peak = amax(amax(abs(acc), across), down)
outputs: {out: e4m3, peak: f32}
shapes:
  - {m: 8192, n: 4096, k: 4096}
