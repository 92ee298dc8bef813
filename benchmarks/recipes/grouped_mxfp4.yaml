# yaml-language-server: $schema=../../recipes/recipe.schema.json
doc: The products of mxfp4 experts alone, as Humming computes them.
problem: ragged_m
a: bf16
b: {dtype: e2m1, scale: {dtype: e8m0, block: [1, 32]}}
outputs: {out: bf16}
