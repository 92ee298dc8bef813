# yaml-language-server: $schema=../../recipes/recipe.schema.json
doc: The catalogue's w4a16, on weights in the order that decodes fastest.
a: bf16
b: {dtype: u4, scale: {dtype: bf16, block: [1, 128]}, zero: true, transform: packed}
outputs: {out: bf16}
