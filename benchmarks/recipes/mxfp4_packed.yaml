# yaml-language-server: $schema=../../recipes/recipe.schema.json
doc: The catalogue's mxfp4, on weights in the order that decodes fastest.
a: bf16
b: {dtype: e2m1, scale: {dtype: e8m0, block: [1, 32]}, transform: packed}
outputs: {out: bf16}
