"""One-byte scales in the order of Blackwell's scaled MMA: tiles of 128 x 4, each with its rows 32 apart together."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from .integers import ceil_div
from .shapes import Argument, Dim

if TYPE_CHECKING:
    import torch

_ROWS, _COLS = 128, 4


def swizzled_argument(plain: Argument) -> Argument:
    *batch, rows, cols = plain.dims
    across = replace(cols, over=cols.over * _COLS)
    flat = replace(rows, over=rows.over * _ROWS, by=(across, Dim(times=_ROWS * _COLS)))
    return replace(plain, dims=(*batch, flat), swizzles=(rows, cols))


def swizzle(matrices: torch.Tensor) -> torch.Tensor:
    """[..., R, C] to [..., length], padded with zeros."""
    import torch

    *lead, rows, cols = matrices.shape
    padded = torch.nn.functional.pad(matrices.view(torch.uint8), (0, -cols % _COLS, 0, -rows % _ROWS))
    tiles = padded.reshape(*lead, ceil_div(rows, _ROWS), 4, 32, ceil_div(cols, _COLS), _COLS)
    return tiles.transpose(-4, -2).flatten(-5).view(matrices.dtype)
