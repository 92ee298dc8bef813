# yaml-language-server: $schema=../../recipes/recipe.schema.json
doc: The products of blockwise fp8 experts alone, as DeepGEMM computes them.
problem: ragged_m
a: {dtype: e4m3, scale: {dtype: f32, block: [1, 128]}}
b: {dtype: e4m3, scale: {dtype: f32, block: [128, 128]}}
outputs: {out: bf16}
