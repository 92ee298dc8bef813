"""How N divides among the weights in `parts`, and what K further terms have where a size does not say."""

from collections.abc import Sequence
from dataclasses import replace

from ..epilogue.ir import Part
from ..runtime.integers import ceil_div, round_up
from .model import Recipe, Size

_DEFAULT_RANK = 16  # the K of a further term


def completed(recipe: Recipe, size: Size, step: int = 1, shares: Sequence[int] = ()) -> Size:
    """Gives further terms their K, and divides N among the parts in multiples of `step`, which may make it larger.

    `shares` default to the proportions of the recipe's first size. Parts that meet come out equally wide.
    """
    parts, further = (
        recipe.b.parts,
        recipe.shapes[0].further if recipe.shapes else (_DEFAULT_RANK,) * (recipe.terms - 1),
    )
    size = replace(size, further=size.further or further)
    if size.widths or not parts:
        return size
    share = dict(zip(parts, shares or (recipe.shapes[0].widths if recipe.shapes else [1] * len(parts)), strict=False))
    share |= {name: share[segment[0]] for segment in recipe.segments for name in segment}
    widths = tuple(round_up(ceil_div(size.n * each, sum(share.values())), step) for each in share.values())
    return replace(size, n=sum(widths), widths=widths)


def first_column(recipe: Recipe, size: Size, node: Part) -> int:
    """Of a part, in the value that it is taken from."""
    assert node.shape.cols
    return node.shape.cols.count(sum(size.widths[: recipe.b.parts.index(node.shape.cols.part)]))
