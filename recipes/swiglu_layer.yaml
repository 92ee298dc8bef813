# yaml-language-server: $schema=recipe.schema.json
doc: SwiGLU, with gradients. Where the down projection follows, swiglu_mlp saves a pass over memory.
arguments: [x, gate_up]
chain: |
  out = swiglu(x, gate_up)
results: [out]
backward: save
