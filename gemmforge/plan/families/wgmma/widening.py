"""Rewriting a stage in shared memory: which thread takes which elements, and where it finds them."""

import math
from dataclasses import dataclass
from fractions import Fraction

from ....dtypes import Dtype
from ....recipe.model import Operand
from ...epilogue.layout import Layout
from ..common.feeds import STORED_DIGITS, coalesced
from .operands import TILE_BYTES, TILE_ROWS

_RUN = 16  # adjacent elements of K in one thread. No block of scales is shorter

# A pre-tiled operand's tile, as five digits, the most significant first: its half of the rows (2), the row in that
# half (8), its half of K (2), the 4-byte word in that half (4), and the element in that word.
_PLAIN = ("rows", "row", "half", "word", "element")


@dataclass(frozen=True)
class Widening:
    name: str
    operand: Operand
    k_major: bool
    rows: int
    depth: int
    warps: int
    wide: Dtype

    @property
    def bytes(self) -> int:
        return self.rows * self.depth * self.wide.storage_bytes

    @property
    def layout(self) -> Layout:
        """Of [rows, depth]. Threads take runs of K, then rows; those left over hold copies."""
        return coalesced((self.rows, self.depth), 32 * self.warps, _RUN)

    def coarse(self, span: int) -> Layout:
        """One element for every `span` of K: a byte of 4-bit codes, or a scale."""
        return Layout(self.layout.rows, self.layout.cols.at_span(Fraction(span)))

    @property
    def digits(self) -> list[int]:
        """The shape of a pre-tiled stage, with a dimension for each digit as it is stored."""
        return [self.rows // TILE_ROWS, self.depth // self._width, *(self._sizes[digit] for digit in self._order)]

    @property
    def to_plain(self) -> list[int]:
        """The order of those dimensions that gives rows by K."""
        rows, row, *columns = (2 + self._order.index(digit) for digit in _PLAIN)
        return [0, rows, row, 1, *columns]

    @property
    def stored_bases(self) -> tuple[list[list[int]], ...]:
        """`layout` as steps in a pre-tiled stage: for the bits of a register's number, of a lane's, and of a warp's."""
        rows, cols = self.layout
        registers = [self._stored(0, col) for col in cols.offsets if col.bit_count() == 1]
        registers += [self._stored(row, 0) for row in rows.offsets if row.bit_count() == 1]
        bits = range((32 * self.warps).bit_length() - 1)
        threads = [self._stored(dict(rows.strides).get(bit, 0), dict(cols.strides).get(bit, 0)) for bit in bits]
        return registers, threads[:5], threads[5:]

    def _stored(self, row: int, col: int) -> list[int]:
        within, place = row % TILE_ROWS * self._width + col % self._width, 0
        for digit in self._order:
            below = math.prod(self._sizes[lower] for lower in _PLAIN[_PLAIN.index(digit) + 1 :])
            place = place * self._sizes[digit] + within // below % self._sizes[digit]
        return [row // TILE_ROWS, col // self._width, *divmod(place, self._width)]

    @property
    def _width(self) -> int:
        return TILE_BYTES // self.operand.dtype.storage_bytes

    @property
    def _order(self) -> tuple[str, ...]:
        return tuple(_PLAIN[digit] for digit in STORED_DIGITS[self.operand.transform, self.name])

    @property
    def _sizes(self) -> dict[str, int]:
        return dict(zip(_PLAIN, (2, 8, 2, 4, self._width // 8), strict=True))
