# yaml-language-server: $schema=recipe.schema.json
doc: fp8 operands with block scales. It takes the results of quant_fp8 or swiglu_fp8 as a and a_scale.
a: {dtype: e4m3, scale: {dtype: f32, block: [1, 128]}}    # adds a_scale[M, K/128]
b: {dtype: e4m3, scale: {dtype: f32, block: [128, 128]}}  # adds b_scale[N/128, K/128]
outputs: {out: bf16}
shapes:
  - {m: 4096, n: 7168, k: 16384}
