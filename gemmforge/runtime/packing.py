"""Operands in the order that a warp reads them: pre-tiled ones, in tiles of 16 rows by 32 bytes, and packed codes."""

from collections.abc import Sequence

import torch

from .bits import bits_of
from .shapes import PACKED_K, PACKED_SHAPE

_ROWS, _ROW_BYTES = 16, 32
# Where each bit of a lane's four bytes goes in its word: each pair of codes is then a shift and a mask from being two
# 16-bit floats.
_PACKED_BITS = {
    "u4": [4 * pair + 16 * half + bit for pair in range(4) for half in range(2) for bit in range(4)],
    "e2m1": [
        *(6, 7, 8, 15, 22, 23, 24, 31),
        *(2, 3, 4, 11, 18, 19, 20, 27),
        *(12, 13, 14, 21, 28, 29, 30, 5),
        *(0, 1, 10, 9, 16, 17, 26, 25),
    ],
}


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


def pack_codes(plain: torch.Tensor, format: str) -> torch.Tensor:
    """4-bit codes [..., K/2] in the order of `transform: packed`, as [..., K/32, 4, 4]."""
    if plain.dim() < 2 or 2 * plain.shape[-1] % PACKED_K:
        raise ValueError(f"pack_b: it takes [N, K/2] with K a multiple of {PACKED_K}, got shape {list(plain.shape)}")
    # Each of a row's four lanes multiplies by one byte of every four, and gets those as one word.
    by_lane = bits_of(plain.detach()).unflatten(-1, (2 * plain.shape[-1] // PACKED_K, *PACKED_SHAPE)).mT
    return _move_bits(by_lane, _PACKED_BITS[format]).view(plain.dtype)


def unpack_codes(packed: torch.Tensor, format: str) -> torch.Tensor:
    places = _PACKED_BITS[format]
    by_lane = _move_bits(bits_of(packed), [places.index(bit) for bit in range(32)])
    return by_lane.mT.flatten(-3).view(packed.dtype)


def _move_bits(words: torch.Tensor, places: Sequence[int]) -> torch.Tensor:
    """Within each word, whose bytes are the last dimension."""
    moved = torch.zeros(words.shape, dtype=torch.uint8, device=words.device)
    for source, place in enumerate(places):
        moved[..., place // 8] |= (words[..., source // 8] >> source % 8 & 1) << place % 8
    return moved
