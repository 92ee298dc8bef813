# yaml-language-server: $schema=recipe.schema.json
doc: Each expert's gated MLP on its tokens, weighted by the router. Row i reads x[gather[i]] and is stored at scatter[i].
arguments: [x, gate_up, down, router_weight, offsets, gather, scatter]
chain: |
  hidden = moe_up_weighted(x, gate_up, router_weight, offsets=offsets, gather=gather)
  out = moe_scatter(hidden, down, offsets=offsets, scatter=scatter)
results: [out]
backward: save
