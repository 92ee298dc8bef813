"""CuTeDSL's spellings of layouts, as filters for its templates."""

from collections.abc import Callable

from ..plan.epilogue.layout import Axis, Layout
from ..plan.epilogue.schedule import StagedTile
from .printer import layout_name


def cute_axis(axis: Axis) -> str:
    strides = dict(axis.strides)
    if axis == Axis.of(axis.length, strides):
        return f"Axis.of({axis.length}, {strides})"
    return f"Axis({axis.length}, {axis.strides}, {axis.offsets})"


def cute_layout(layout: Layout) -> str:
    return f"Layout({cute_axis(layout.rows)}, {cute_axis(layout.cols)})"


def staged_tile(tile: StagedTile) -> str:
    boxes = f"box_cols={tile.box[1]}, box_stride={tile.box_stride}, transposed={tile.tensor.transposed}"
    return f'StagedTile({tile.offset}, {layout_name(tile.domain)}, "{tile.tensor.storage}", {boxes})'


FILTERS: dict[str, Callable[..., object]] = {
    function.__name__: function for function in (cute_axis, cute_layout, staged_tile, hex)
}
