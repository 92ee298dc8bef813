# yaml-language-server: $schema=recipe.schema.json
doc: Gathers each expert's tokens, and applies its gated projection. b[e] is cat([gate_weight, up_weight]).
problem: ragged_m  # adds offsets[E]: expert e owns the rows up to offsets[e]
gather: true       # adds gather[M]: row i is a[gather[i]]
a: bf16
b: bf16
groups:
  pair: {axis: n, size: 2, order: chunked}
epilogue: |
  gate, up = split(acc, pair)
  out = silu(gate) * up
outputs: {out: bf16}
shapes:
  - {m: 65536, n: 1536, k: 2048, e: 128}
  - {m: 16384, n: 28672, k: 4096, e: 8}
  - {m: 1024, n: 1536, k: 2048, e: 128}
