"""Where the product must lie for an epilogue such as `sqrt(acc)` or `log(1 - acc)` to give numbers."""

import torch

from ..recipe.model import Recipe, Size
from .data import Layer, make_arguments
from .expected import expect
from .sizes import legal_size
from .verdict import Verdict

_PRODUCTS = (0.25, 8.0, -0.25, -8.0)
_SAMPLE = Size(128, 256, 64, 2)
_LAYERS: tuple[Layer, ...] = ("integers", "random")


def products_for(recipe: Recipe, outputs: list[str], device: torch.device | str) -> list[float]:
    """For each of these outputs, the value of the product near which most of it is bounded, if any helps."""
    size = legal_size(recipe, Size(_SAMPLE.m, _SAMPLE.n, _SAMPLE.k, 1 if recipe.problem == "dense" else _SAMPLE.e))
    verdicts = {product: Verdict() for product in _PRODUCTS}
    for product, verdict in verdicts.items():
        for layer in _LAYERS:
            verdict.cover(expect(recipe, make_arguments(recipe, size, device, 0, layer, product=product)).coverage)
    best = {name: min(verdicts, key=lambda product: verdicts[product].coverage[name].unbounded) for name in outputs}
    return list(dict.fromkeys(product for name, product in best.items() if name not in verdicts[product].unchecked))
