"""A call's sizes, and how each argument's shape follows from them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

# Kernels round a size up to whole tiles in 32 bits.
LARGEST_EXTENT = 2**31 - 2**13
WHOLE = LARGEST_EXTENT  # the side of a block that covers its axis, however long that is
INTEGER_BITS = {"u4": 4, "i8": 8}  # the formats of weights that checkpoints hold
# With `transform: packed`, a row is runs of PACKED_K codes, each of this shape in bytes. No checkpoint's are, and a
# release that changes their order must change it, so that other data is refused.
PACKED_K, PACKED_SHAPE = 32, (4, 4)


@dataclass(frozen=True)
class Sizes:
    """The sizes of one call."""

    m: int
    n: int
    k: int
    e: int = 1
    leading: tuple[int, ...] | None = None  # the dimensions of `a` that flatten into M, unless `a` is 2-D
    gathered: int | None = None  # the rows of `a` under `gather`; M unless given
    scattered: int | None = None  # the rows of the outputs under `scatter`; M unless given
    widths: Mapping[str, int] = field(default_factory=dict)  # of the parts of `b`; N is their sum
    k2: int = 0  # of further terms
    k3: int = 0
    batches: tuple[int, ...] | None = None  # the leading dimensions of a batched call, which flatten into E
    partials: int = 0  # the words of stream-K's workspace, which follow from the grid

    def of(self, axis: str) -> int:
        size = getattr(self, axis)
        return self.m if size is None else size


@dataclass(frozen=True)
class Dim:
    """A length: ceil(size * times / over), of the size that `axis` names.

    With no axis it is just `times`. The axis "any" takes every length.
    """

    axis: str = ""
    times: int = 1
    over: int = 1
    part: str = ""  # the weight whose width stands in for N
    by: tuple[Dim, ...] = ()  # further factors, where several dimensions are stored as one

    @staticmethod
    def spanning(axis: str, span: Fraction, part: str = "") -> Dim:
        """Each of its elements stands for `span` of the axis."""
        return Dim(axis, span.denominator, span.numerator, part)

    def size(self, sizes: Sizes) -> int:
        return sizes.widths[self.part] if self.part else sizes.of(self.axis)

    def length(self, sizes: Sizes) -> int:
        if self.by:
            return math.prod(dim.length(sizes) for dim in (replace(self, by=()), *self.by))
        if self.axis in ("", "any") or self.over == WHOLE:
            return self.times
        scaled = self.size(sizes) * self.times
        return scaled if self.over == 1 else (scaled + self.over - 1) // self.over

    def __str__(self) -> str:
        if self.by:
            return " * ".join(map(str, (replace(self, by=()), *self.by)))
        if self.over == WHOLE:
            return "1"
        if self.axis in ("", "any"):
            return self.axis or str(self.times)
        symbol = "rows" if self.axis in ("gathered", "scattered") else self.part or self.axis.upper()
        return (f"{self.times}*" if self.times > 1 else "") + symbol + (f"/{self.over}" if self.over > 1 else "")


@dataclass(frozen=True)
class Argument:
    """An argument or an output. Its dimensions count stored elements, so 4-bit data counts bytes."""

    name: str
    dtypes: tuple[str, ...] = ()  # torch's names, the usual one first; a Python number has none
    dims: tuple[Dim, ...] = ()
    keyword: bool = False  # is keyword-only
    column_major: bool = False
    format: str = ""  # of an operand or scale, as recipes spell it: uint8 may hold "e2m1" or "u4"
    transform: str = "none"  # of a pre-tiled or packed operand
    in_place: tuple[str, ...] = ()  # the inputs that this output may overwrite
    integer: bool = False  # of a Python number
    default: str = ""  # the number that None stands for, as text since JSON has no infinity
    scatter: str = ""  # the input that lists this output's rows
    zero_point: int = 0  # of an operand, where it is a constant
    swizzles: tuple[Dim, ...] = ()  # the rows and columns that its last dimension holds, in tiles of 128 x 4

    @property
    def is_number(self) -> bool:
        return not self.dtypes

    @property
    def number_type(self) -> type:
        return int if self.integer else float

    @property
    def default_number(self) -> float:
        """Of a Python number."""
        return self.number_type(self.default)

    @property
    def dtype(self) -> torch.dtype:
        import torch

        return getattr(torch, self.dtypes[0])

    @property
    def matrix(self) -> tuple[Dim, ...]:
        """The last two dimensions, as they are before any swizzle."""
        return self.swizzles or self.dims[-2:]

    def is_padded(self, sizes: Sizes) -> bool:
        """Whether it is swizzled, with room in its tiles that no element takes."""
        elements = math.prod(dim.length(sizes) for dim in self.swizzles)
        return bool(self.swizzles) and elements != self.dims[-1].length(sizes)

    @property
    def row_dim(self) -> int | None:
        """The dimension that the leading dimensions of `a` stand in for."""
        return self.dims.index(Dim("m")) if Dim("m") in self.dims else None

    @property
    def has_e(self) -> bool:
        return self.dims[:1] == (Dim("e"),)

    @property
    def side(self) -> str:
        """Of an operand or its scales: "a" or "b"."""
        return "" if not self.format else "b" if any(dim.axis == "n" for dim in self.dims) else "a"

    def flat_shape(self, sizes: Sizes) -> tuple[int, ...]:
        """The shape that the kernel sees. A dimension of any length is given as 1."""
        return tuple(dim.length(sizes) for dim in self.dims)

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        """The shape that the caller sees."""
        flat, at = self.flat_shape(sizes), self.row_dim
        if sizes.batches is not None and self.has_e:
            return *sizes.batches, *flat[1:]
        return flat if sizes.leading is None or at is None else (*flat[:at], *sizes.leading, *flat[at + 1 :])

    def allocate(self, sizes: Sizes, device: torch.device | str) -> torch.Tensor:
        import torch

        shape = self.shape(sizes)
        if self.is_padded(sizes):  # other libraries read the padding
            return torch.zeros(shape, dtype=torch.uint8, device=device).view(self.dtype)
        if not self.column_major:
            return torch.empty(shape, dtype=self.dtype, device=device)
        batch = len(shape) - 2 if self.has_e else 0
        order = (*range(batch), len(shape) - 1, *range(batch, len(shape) - 1))
        return torch.empty_permuted(shape, order, dtype=self.dtype, device=device)

    @property
    def shape_text(self) -> str:
        return f"[{', '.join(map(str, self.dims))}]"

    def __str__(self) -> str:
        number = "a Python integer" if self.integer else "a Python number"
        facts = {
            number if self.is_number else f"{' or '.join(self.dtypes)} {self.shape_text}": True,
            "column-major": self.column_major,
            "swizzled": self.swizzles,
            f"pre-tiled ({self.transform})": self.transform not in ("none", "packed"),
            "as `pack_b` gives it": self.transform == "packed",
            f"or None for {self.default}": self.default,
            f"given in `out`, with row i stored at {self.scatter}[i]": self.scatter,
        }
        return ", ".join(fact for fact, holds in facts.items() if holds)
