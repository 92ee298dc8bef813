"""An operand's stages for mma.sync: which thread copies what with cp.async, and what it names to ldmatrix."""

from dataclasses import dataclass

from ....runtime.integers import round_up
from ...epilogue.layout import Axis, Layout
from ..common.feeds import Feed, dealt, powers

MMA_ROWS = 16  # of either operand in one ldmatrix
MMA_BYTES = 32  # of K in one instruction
_SWIZZLE_BYTES = 128
_SWIZZLE_PERIOD = 1024


def warp_strides(warps: int, first: int, skipped: int = 1) -> dict[int, int]:
    """For the bits of a thread's index that count these warps, above those that count the `skipped` ones."""
    return dict(enumerate(powers(first, first * warps), (32 * skipped).bit_length() - 1))


@dataclass(frozen=True)
class Ring:
    """Each part's tile lies in swizzled boxes, as it would under TMA. Layouts are of the tile as it is stored."""

    feed: Feed
    threads: int
    warps: dict[int, int]  # the strides of warps along M or N
    trades: int = 0  # as `Grid.trades`, where copies can make them by putting rows in another order

    @property
    def box_cols(self) -> int:
        return min(_SWIZZLE_BYTES // self.feed.item_bytes, _even_part(self.feed.shape[1]))

    @property
    def box_stride(self) -> int:
        return round_up(self.feed.shape[0] * self.box_cols * self.feed.item_bytes, _SWIZZLE_PERIOD)

    @property
    def part_bytes(self) -> int:
        return self.feed.shape[1] // self.box_cols * self.box_stride

    @property
    def footprint(self) -> int:
        return self.feed.parts * self.part_bytes

    @property
    def copies(self) -> Layout:
        """The first element of each 16 bytes that a thread copies. Neighbours take the next 16."""
        (rows, cols), vector = self.feed.shape, self.feed.vector
        layout = dealt((rows, cols), self.threads, powers(vector, _even_part(cols)), powers(1, _even_part(rows)))
        return Layout(layout.rows, _heads(layout.cols, vector))

    @property
    def sources(self) -> Axis:
        """The rows of the operand that `copies.rows` are filled from."""

        def source(row: int) -> int:
            differing = (row ^ row >> 2) & (2 << self.trades) - 2
            return row ^ differing ^ differing << 2

        rows = self.copies.rows
        strides = tuple((bit, source(stride)) for bit, stride in rows.strides)
        return Axis(rows.length, tuple(map(source, rows.offsets)), strides)

    @property
    def loads(self) -> Layout:
        """Each lane names one row of one of four 8 x 8 matrices, in the order of the instruction's registers."""
        feed = self.feed
        depth = MMA_BYTES // feed.item_bytes
        lower_rows, later_k = (3, 4) if feed.side == "a" else (4, 3)
        along, deep = {lower_rows: 8} | self.warps, {later_k: depth // 2}
        (along if feed.k_major else deep).update({0: 1, 1: 2, 2: 4})
        axes = _heads(Axis.of(feed.rows, along), MMA_ROWS), _heads(Axis.of(feed.depth, deep), depth)
        return Layout(*axes) if feed.k_major else Layout(*axes[::-1])


def _heads(axis: Axis, step: int) -> Axis:
    return Axis(axis.length, tuple(offset for offset in axis.offsets if offset % step == 0), axis.strides)


def _even_part(number: int) -> int:
    return number & -number
