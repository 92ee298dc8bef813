"""Pre-tiled operands: X[R, K] stored as tiles of 16 rows by 32 bytes, in the order that a warp reads them."""

import torch

from .bits import bits_of

_ROWS, _ROW_BYTES = 16, 32


def pack(matrix: torch.Tensor, operand: str, transform: str) -> torch.Tensor:
    """[..., R, K] to [..., R/16, K/w, 16, w], where w elements fill 32 bytes. `operand` is "a" or "b"."""
    width = _ROW_BYTES // matrix.element_size()
    if matrix.dim() < 2 or matrix.shape[-2] % _ROWS or matrix.shape[-1] % width:
        raise ValueError(
            f"pack_{operand}: the rows must be a multiple of {_ROWS} and K a multiple of {width}, "
            f"got shape {list(matrix.shape)}"
        )
    *batch, rows, depth = matrix.shape
    tiles = (
        bits_of(matrix.detach().resolve_neg())
        .reshape(*batch, rows // _ROWS, _ROWS, depth // width, width)
        .transpose(-3, -2)
    )
    sources = torch.tensor(_sources(operand, transform, width), device=matrix.device)
    return tiles.flatten(-2).index_select(-1, sources).unflatten(-1, (_ROWS, width)).view(matrix.dtype)


def _sources(operand: str, transform: str, width: int) -> list[int]:
    """For each place in a stored tile, the place in the plain tile that it holds. Both count row by row."""
    if transform == "inter_warp":
        return list(range(_ROWS * width))
    vector = width // 2  # the elements in 16 bytes
    word = vector // 4
    sources = [0] * (_ROWS * width)
    for place in range(_ROWS * width):
        lane, element = divmod(place, vector)
        i, half = divmod(lane, 2)
        if operand == "a":
            row, column = 2 * (i % 8) + half, vector * (i // 8) + element
        else:
            row, column = 8 * (i // 8) + 2 * (i % 4) + half, vector * (i // 4 % 2) + element
        if transform == "ldmatrix":
            place = (4 * (lane % 8) + element // word) * vector + lane // 8 * word + element % word
        sources[place] = row * width + column
    return sources
