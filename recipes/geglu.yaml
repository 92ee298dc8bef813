# yaml-language-server: $schema=recipe.schema.json
doc: A gated MLP projection with GELU's tanh form, as in Gemma. b is cat([gate_weight, up_weight]).
a: bf16
b: bf16
groups:
  pair: {axis: n, size: 2, order: chunked}
epilogue: |
  gate, up = split(acc, pair)
  out = gelu_tanh(gate) * up
outputs: {out: bf16}
shapes:
  - {m: 4096, n: 28672, k: 4096}
