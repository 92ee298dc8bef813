"""Converts operands between their stored forms and the matrices [rows, K] that they stand for."""

import functools
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..dtypes import F32, TF32
from ..recipe.model import Operand, Recipe
from ..runtime.bits import bits_of
from ..runtime.integers import ceil_div
from ..runtime.packing import pack_codes, unpack_codes
from .formats import decode, encode

Side = Literal["a", "b"]


@dataclass(frozen=True)
class EncodedMatrix:
    """One expert's operand, still encoded, so that a large one can be dequantised a few rows at a time."""

    operand: Operand
    data: Tensor  # [rows, K], or [rows, K/2] for 4 bits; 8-bit floats as bytes, which can be indexed anywhere
    scale: Tensor | None  # float64 [row blocks, K blocks]
    zero: Tensor | None

    @property
    def rows(self) -> int:
        return self.data.shape[0]

    @property
    def depth(self) -> int:
        return self.data.shape[1] * (2 if self.operand.dtype.bits == 4 else 1)

    def values(self, rows: Tensor, depth: slice = slice(None)) -> Tensor:
        """The given rows in float64, with zeros and scales applied."""
        if self.operand.scale is None and self.operand.dtype.bits > 4:
            return decode(self.data[:, depth][rows], self.operand.dtype).double()
        values = decode(self.data[rows], self.operand.dtype).double() - self.operand.zero_point
        if self.zero is not None:
            values = values - self._by_element(self.zero, rows)
        if self.scale is not None:
            values = values * self._by_element(self.scale, rows)
        return values[:, depth]

    def _by_element(self, blocks: Tensor, rows: Tensor) -> Tensor:
        assert self.operand.scale
        height, width = self.operand.scale.block
        return blocks[rows // height][:, torch.arange(self.depth, device=rows.device) // width]


def operand_of(recipe: Recipe, side: Side) -> tuple[Operand, bool]:
    """An operand, and whether K is its contiguous dimension."""
    return (recipe.a, recipe.a_k_major) if side == "a" else (recipe.b, recipe.b_k_major)


def read_matrix(recipe: Recipe, side: Side, stored: Tensor, scale: Tensor | None, zero: Tensor | None) -> EncodedMatrix:
    """Leading dimensions flatten into the rows."""
    operand, k_major = operand_of(recipe, side)
    if operand.dtype.kind == "float" and operand.dtype.bits <= 8 and stored.dtype != torch.float64:
        stored = stored.view(torch.uint8)
    if operand.transform != "none":
        stored = untile(stored, side, operand.transform)
    if operand.packed:
        stored = unpack_codes(stored, operand.dtype.name)

    data = _as_rows(stored) if k_major else stored.mT

    def blocks(tensor: Tensor | None) -> Tensor | None:
        if tensor is None or operand.scale is None:
            return None
        values = decode(tensor, operand.scale.dtype).double()
        if not operand.scale.swizzled:
            return _as_rows(values)
        sides = (len(data), data.shape[1] * max(1, 8 // operand.dtype.bits))
        rows, cols = (ceil_div(side, block) for side, block in zip(sides, operand.scale.block, strict=True))
        return values[swizzled_places(rows, cols, tensor.device)]

    return EncodedMatrix(operand, data, blocks(scale), blocks(zero))


def swizzled_places(rows: int, cols: int, device: torch.device) -> Tensor:
    """[rows, cols]: where each element of a matrix lies in the swizzled layout."""
    row, col = torch.arange(rows, device=device)[:, None], torch.arange(cols, device=device)
    return (row // 128 * ceil_div(cols, 4) + col // 4) * 512 + row % 32 * 16 + row % 128 // 32 * 4 + col % 4


def store_matrix(recipe: Recipe, side: Side, values: Tensor) -> Tensor:
    """Values [..., rows, K], before zeros and scales, as the contiguous tensor that a kernel takes."""
    operand, k_major = operand_of(recipe, side)
    stored = encode(values, F32 if operand.dtype is TF32 else operand.dtype)
    bits = bits_of(stored)
    if operand.transform != "none":
        bits = tile(bits, side, operand.transform)
    if operand.packed:
        bits = pack_codes(bits, operand.dtype.name)
    return (bits if k_major else bits.mT).contiguous().view(stored.dtype)


def tile(matrix: Tensor, side: Side, transform: str) -> Tensor:
    """X[..., R, K] as the pre-tiled P[..., R/16, K/2v, 16, 2v], where v elements fill 16 bytes."""
    width = 32 // matrix.element_size()
    *lead, rows, depth = matrix.shape
    tiles = matrix.reshape(*lead, rows // 16, 16, depth // width, width).transpose(-3, -2).flatten(-2)
    return tiles[..., _sources(side, transform, width // 2, matrix.device)].unflatten(-1, (16, width))


def untile(packed: Tensor, side: Side, transform: str) -> Tensor:
    *lead, down, across, _, width = packed.shape
    places = _sources(side, transform, width // 2, packed.device).argsort()
    tiles = packed.flatten(-2)[..., places].unflatten(-1, (16, width))
    return tiles.transpose(-3, -2).reshape(*lead, down * 16, across * width)


@functools.cache
def _sources(side: Side, transform: str, v: int, device: torch.device) -> Tensor:
    """For each element of a pre-tiled tile, its index in the row-major tile."""
    sources = [0] * (32 * v)
    for i in range(16):
        for j in range(2 * v):
            if transform == "inter_warp":
                row, column = i, j
            elif side == "a":
                row, column = 2 * (i % 8) + j // v, v * (i // 8) + j % v
            else:
                row, column = 8 * (i // 8) + 2 * (i % 4) + j // v, v * (i // 4 % 2) + j % v
            place = 2 * v * i + j
            if transform == "ldmatrix":
                quarter, lane, element = v // 4, 2 * i + j // v, j % v
                place = (4 * (lane % 8) + element // quarter) * v + lane // 8 * quarter + element % quarter
            sources[place] = 2 * v * row + column
    return torch.tensor(sources, device=device)


def _as_rows(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(0) if tensor.dim() == 1 else tensor.flatten(0, -2)
