"""How a recipe is computed on a target: tiles, layouts, loads and reductions."""
