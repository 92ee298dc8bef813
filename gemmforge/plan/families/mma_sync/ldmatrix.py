"""Where CuTeDSL's mma.sync kernel puts things: warps in a tile, cp.async's copies, and ldmatrix's addresses."""

from dataclasses import dataclass
from typing import NamedTuple

from ....runtime.integers import round_up
from ...arguments import SWIZZLE_BYTES, SWIZZLE_PERIOD
from ...epilogue.layout import Axis, Layout, powers, thread_layout
from ...mainloop.operands import OperandTile

MMA_ROWS = 16  # of either operand in one ldmatrix
MMA_BYTES = 32  # of K in one instruction


class WarpGrid(NamedTuple):
    """Warps are interleaved down and across a tile, so that each has a part of every subtile."""

    down: int
    across: int
    run: int  # adjacent columns that a thread holds in the epilogue

    @property
    def row_strides(self) -> dict[int, int]:
        return _warp_strides(self.down, MMA_ROWS, skipped=self.across)

    @property
    def col_strides(self) -> dict[int, int]:
        return _warp_strides(self.across, 4 * self.run)

    @property
    def swapped_bits(self) -> int:
        """An MMA gives a lane 2 adjacent columns, and `run` of them take a transpose between lanes and MMAs.

        That swaps this many low bits of the lane's index with those of the MMA's index along N.
        """
        return self.run.bit_length() - 2

    def layout(self, rows: int, cols: int) -> Layout:
        lanes = {bit: (8 if bit < self.swapped_bits else 2) << bit for bit in (0, 1)}
        return Layout(Axis.of(rows, {2: 1, 3: 2, 4: 4} | self.row_strides), Axis.of(cols, lanes | self.col_strides))


def _warp_strides(warps: int, first: int, skipped: int = 1) -> dict[int, int]:
    """For the bits of a thread's index that count these warps, above those that count the `skipped` ones."""
    return dict(enumerate(powers(first, first * warps), (32 * skipped).bit_length() - 1))


@dataclass(frozen=True)
class SwizzledOperand:
    """Each part's tile lies in swizzled boxes, as it would under TMA. Layouts are of the tile as it is stored."""

    tile: OperandTile
    threads: int
    warps: dict[int, int]  # the strides of warps along M or N
    offset: int = 0  # bytes into a stage
    swapped_bits: int = 0  # as `WarpGrid`'s, where the copies do that transpose by permuting rows

    @property
    def box_cols(self) -> int:
        return min(SWIZZLE_BYTES // self.tile.item_bytes, _even_part(self.tile.shape[1]))

    @property
    def box_stride(self) -> int:
        return round_up(self.tile.shape[0] * self.box_cols * self.tile.item_bytes, SWIZZLE_PERIOD)

    @property
    def part_bytes(self) -> int:
        return self.tile.shape[1] // self.box_cols * self.box_stride

    @property
    def footprint(self) -> int:
        return self.tile.parts * self.part_bytes

    @property
    def copies(self) -> Layout:
        """The first element of each 16 bytes that a thread copies. The next thread takes the next 16."""
        (rows, cols), vector = self.tile.shape, self.tile.vector
        across, down = powers(vector, _even_part(cols)), powers(1, _even_part(rows))
        layout = thread_layout((rows, cols), self.threads, across, down)
        return Layout(layout.rows, _every(vector, layout.cols))

    @property
    def sources(self) -> Axis:
        """The rows of the operand that `copies.rows` are filled from."""

        def source(row: int) -> int:
            differing = (row ^ row >> 2) & (2 << self.swapped_bits) - 2
            return row ^ differing ^ differing << 2

        rows = self.copies.rows
        strides = tuple((bit, source(stride)) for bit, stride in rows.strides)
        return Axis(rows.length, tuple(map(source, rows.offsets)), strides)

    @property
    def loads(self) -> Layout:
        """Each lane gives the address of one row of one of four 8 x 8 matrices, in the order of the MMA's registers."""
        tile = self.tile
        depth = MMA_BYTES // tile.item_bytes
        lower_rows, later_k = (3, 4) if tile.side == "a" else (4, 3)
        along, deep = {lower_rows: 8} | self.warps, {later_k: depth // 2}
        (along if tile.k_major else deep).update({0: 1, 1: 2, 2: 4})
        axes = _every(MMA_ROWS, Axis.of(tile.rows, along)), _every(depth, Axis.of(tile.depth, deep))
        return Layout(*axes) if tile.k_major else Layout(*axes[::-1])


def _every(step: int, axis: Axis) -> Axis:
    return Axis(axis.length, tuple(offset for offset in axis.offsets if offset % step == 0), axis.strides)


def _even_part(number: int) -> int:
    return number & -number
