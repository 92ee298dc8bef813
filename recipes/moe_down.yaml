# yaml-language-server: $schema=recipe.schema.json
doc: Each expert's down projection, weighted by the router and stored back in token order.
problem: ragged_m
scatter: true  # adds scatter[M]: row i is stored at scatter[i], which must not repeat
a: bf16
b: bf16
inputs:
  router_weight: {shape: [m], dtype: f32}  # in the order of the rows of a
epilogue: |
  out = acc * router_weight
outputs: {out: bf16}
shapes:
  - {m: 65536, n: 2048, k: 768, e: 128}
  - {m: 16384, n: 4096, k: 14336, e: 8}
  - {m: 1024, n: 2048, k: 768, e: 128}
