"""How shapes are written in messages, and which of them combine."""

from collections.abc import Iterable, Sequence

from .ir import Axis, Extent, Group, Shape

# A value is at most this many times wider or narrower than the product, before any reduction.
MAX_SCALE = 1024
MAX_GROUP = 2**30


def describe_extent(extent: Extent, axis: Axis, groups: Iterable[Group] = ()) -> str:
    """As an input's shape spells it, such as `2*n` or `n/2/block`. A group with no name reads `ceil(n/128)`."""
    text: str = extent.part or axis
    if extent.scale.numerator > 1:
        text = f"{extent.scale.numerator}*{text}"
    if extent.scale.denominator > 1:
        text = f"{text}/{extent.scale.denominator}"
    if extent.group == 1:
        return text
    name = next((group.name for group in groups if (group.axis, group.size) == (axis, extent.group)), None)
    return f"{text}/{name}" if name else f"ceil({text}/{extent.group})"


def describe(shape: Shape, groups: Sequence[Group] = ()) -> str:
    axes: tuple[Axis, ...] = ("m", "n")
    return f"[{', '.join(describe_extent(extent, axis, groups) for axis in axes if (extent := shape.along(axis)))}]"


def with_extent(shape: Shape, axis: Axis, extent: Extent | None) -> Shape:
    return Shape(extent, shape.cols) if axis == "m" else Shape(shape.rows, extent)


def finest(extents: Iterable[Extent]) -> list[Extent]:
    """The extents with the most elements. They have one span, and the first is the least reduced."""
    ranked = sorted(set(extents), key=lambda extent: (extent.span, extent.group))
    return [extent for extent in ranked if extent.span == ranked[0].span]


def broadcasts_over(coarse: Extent, fine: Extent) -> bool:
    return coarse.scale == fine.scale and coarse.group % fine.group == 0
