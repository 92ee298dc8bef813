"""How rendered source names its problem. Dense kernels pass `m` and `n` about; the others pass `experts` for `m`."""

from typing import Any

from ..recipe.model import Recipe

_EXPERTS = {"batched": "(e, m)", "ragged_m": "(offsets, m)", "ragged_k": "(offsets, m, k)"}


def spellings(recipe: Recipe) -> dict[str, Any]:
    """Variables of every template. In a ragged problem, a tile's `expert` is (number, start, end)."""
    ragged = recipe.problem in ("ragged_m", "ragged_k")
    return {
        "ragged": ragged,
        "experts": _EXPERTS.get(recipe.problem),
        "sizes": "m, n" if recipe.problem == "dense" else "experts, n",
        "expert": "expert[0]" if ragged else "expert",
    }
