"""Which of an epilogue's direct reads are issued early, so that no subtile waits for global memory."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...epilogue.ir import in_order
from ...runtime.integers import ceil_div
from .lanes import Lanes
from .layout import Layout
from .values import STRUCTURAL, Domain, Value

_FEW_REGISTERS = 4  # for a read that only one segment's tiles need, since all tiles issue it
_PAIRS_IN_QUADS = ((0, 2), (1, 4))  # the strides along a row of an MMA's accumulator
_QUADS = 8  # of a warp, which then hold the same columns


@dataclass(frozen=True)
class Preloading:
    """What a kernel can afford to load early."""

    registers: int = 32  # for one subtile, a subtile ahead
    lookup_registers: int = 0  # for the whole tile, during its mainloop
    one_subtile: bool = False  # or else several side by side
    shuffles: bool = False  # lanes can pass on what they have loaded


PRELOADING = Preloading()


def awaited(read: Value) -> list[Value]:
    """What its address has to wait for."""
    return [value for value in in_order(read.args) if value.op in ("acc", "read", *STRUCTURAL)]


def is_lookup(read: Value) -> bool:
    """Whether it reads a table by values that were read, or by rows and columns that were computed."""
    return bool(awaited(read)) or (all(read.varies) and read.detail.is_table)


class EarlyReads:
    """`preloads` go a subtile ahead, and `lookups`, whose indices are among those, serve every subtile of a tile.

    Of each preload that is `spread`, the lanes that need the same elements load a share each.
    """

    def __init__(
        self, reads: Mapping[Value, Lanes], layouts: Mapping[Domain, Layout], segments: int, preloading: Preloading
    ) -> None:
        self._reads, self._layouts = reads, layouts
        self.preloads: list[Value] = []
        self.lookups: list[Value] = []
        self.spread: set[Value] = set()
        self._choose_preloads(segments, preloading)
        self._choose_lookups(preloading)

    def words(self, read: Value) -> int:
        """The registers that a read fills, unless it is spread."""
        lanes, rows, cols = self._reads[read], 1, 1
        if read.domain:
            down, across = (axis.offsets for axis in self._layouts[read.domain])
            rows = len(down) if read.varies[0] else 1
            cols = len({at % lanes.period for at in across} if lanes.period else across) if read.varies[1] else 1
        return rows * cols // lanes.width * ceil_div(lanes.width * read.detail.dtype.storage_bytes, 4)

    def _choose_preloads(self, segments: int, preloading: Preloading) -> None:
        registers = 0
        for read in (read for read in self._reads if not is_lookup(read)):
            of_segment = segments > 1 and read.varies[1]
            room = min(preloading.registers - registers, _FEW_REGISTERS if of_segment else preloading.registers)
            spread = preloading.shuffles and self._can_spread(read)
            words = self._spread_words(read) if spread else self.words(read)
            if words <= room:
                registers += words
                self.preloads.append(read)
                if spread:
                    self.spread.add(read)

    def _choose_lookups(self, preloading: Preloading) -> None:
        registers = 0
        for read in (read for read in self._reads if is_lookup(read)):
            indexed = all(source in self.preloads or source in self.lookups for source in awaited(read))
            if indexed and (preloading.one_subtile or self._repeats(read)):
                registers += self.words(read)
                if registers <= preloading.lookup_registers:
                    self.lookups.append(read)

    def _repeats(self, read: Value) -> bool:
        """In subtiles that lie side by side."""
        period = self._reads[read].period
        return not read.varies[1] or bool(read.domain and period and self._layouts[read.domain].shape[1] % period == 0)

    def _can_spread(self, read: Value) -> bool:
        lanes, varying = self._reads[read], [index for index in read.args if index.domain]
        if not read.domain or len(varying) != 1 or not (varying[0].op == "position" or lanes.period >= _QUADS):
            return False
        in_quads = self._layouts[read.domain][read.varies[1]].strides == _PAIRS_IN_QUADS
        return in_quads and read.detail.dtype.storage_bytes <= 4

    def _spread_words(self, read: Value) -> int:
        run = ceil_div(self._reads[read].width * read.detail.dtype.storage_bytes, 4)
        return ceil_div(self.words(read) // run, _QUADS) * run
