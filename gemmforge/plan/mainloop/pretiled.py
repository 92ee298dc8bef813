"""Pre-tiled operands: the order in which a small tile of 16 rows by 32 bytes stores its elements."""

import math
from dataclasses import dataclass

from ..epilogue.layout import Layout

TILE_ROWS, TILE_BYTES = 16, 32

# An element's place in a small tile has five digits, the most significant first: its half of the rows (2), the row in
# that half (8), its half of K (2), the 4-byte word in that half (4), and the element in that word.
# Each transform stores them in another order.
_STORED_DIGITS = {
    ("inter_warp", "a"): (0, 1, 2, 3, 4),
    ("inter_warp", "b"): (0, 1, 2, 3, 4),
    ("intra_warp", "a"): (2, 0, 1, 3, 4),
    ("intra_warp", "b"): (0, 2, 1, 3, 4),
    ("ldmatrix", "a"): (1, 3, 2, 0, 4),
    ("ldmatrix", "b"): (1, 3, 0, 2, 4),
}


@dataclass(frozen=True)
class PretiledOrder:
    """Kernels undo the order by a reshape that gives each digit a dimension, and a permutation of those."""

    transform: str
    side: str
    item_bytes: int

    @property
    def width(self) -> int:
        """Of a small tile, in elements."""
        return TILE_BYTES // self.item_bytes

    @property
    def elements(self) -> int:
        return TILE_ROWS * self.width

    def plain_shape(self, rows: int, depth: int) -> list[int]:
        """[rows, depth], with a dimension for the tile's row, its column, and each digit."""
        return [rows // TILE_ROWS, *self._radices[:2], depth // self.width, *self._radices[2:]]

    def stored_shape(self, rows: int, depth: int) -> list[int]:
        plain = self.plain_shape(rows, depth)
        return [plain[dim] for dim in self.to_stored]

    @property
    def to_stored(self) -> list[int]:
        """The permutation from `plain_shape` to `stored_shape`."""
        return [0, 3, *((1, 2, 4, 5, 6)[digit] for digit in self._digits)]

    @property
    def to_plain(self) -> list[int]:
        return [self.to_stored.index(dim) for dim in range(7)]

    def stored_bases(self, layout: Layout, warps: int) -> tuple[list[list[int]], ...]:
        """A layout of [rows, depth] as steps in the stored tiles: for the bits of a register, a lane and a warp."""
        rows, cols = layout
        registers = [self._stored(0, col) for col in cols.offsets if col.bit_count() == 1]
        registers += [self._stored(row, 0) for row in rows.offsets if row.bit_count() == 1]
        bits = range((32 * warps).bit_length() - 1)
        threads = [self._stored(dict(rows.strides).get(bit, 0), dict(cols.strides).get(bit, 0)) for bit in bits]
        return registers, threads[:5], threads[5:]

    def _stored(self, row: int, col: int) -> list[int]:
        within, place = row % TILE_ROWS * self.width + col % self.width, 0
        for digit in self._digits:
            radix = self._radices[digit]
            place = place * radix + within // math.prod(self._radices[digit + 1 :]) % radix
        return [row // TILE_ROWS, col // self.width, *divmod(place, self.width)]

    @property
    def _digits(self) -> tuple[int, ...]:
        return _STORED_DIGITS[self.transform, self.side]

    @property
    def _radices(self) -> tuple[int, ...]:
        return 2, 8, 2, 4, self.width // 8
