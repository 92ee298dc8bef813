# yaml-language-server: $schema=recipe.schema.json
doc: The down projection of DeepSeek's fp8 experts, weighted by the router and stored back in token order.
problem: ragged_m
scatter: true
a: {dtype: e4m3, scale: {dtype: f32, block: [1, 128]}}
b: {dtype: e4m3, scale: {dtype: f32, block: [128, 128]}}
inputs:
  router_weight: {shape: [m], dtype: f32}
epilogue: out = acc * router_weight
outputs: {out: bf16}
shapes:
  - {m: 256, n: 7168, k: 2048, e: 32}
  - {m: 16384, n: 7168, k: 2048, e: 32}
