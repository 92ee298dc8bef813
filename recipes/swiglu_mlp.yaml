# yaml-language-server: $schema=recipe.schema.json
doc: Llama's MLP. gate_up is cat([gate_weight, up_weight]).
arguments: [x, gate_up, down]
chain: |
  hidden = swiglu(x, gate_up)
  out = matmul_nt_bf16(hidden, down)
results: [out]
backward: save
shapes:
  - {m: 8192, n: 28672, k: 4096}
  - {m: 8192, n: 16384, k: 2048}
