"""How the threads of CuTeDSL's Hopper kernel load block scales.

The four lanes that hold the same rows of an operand each load a quarter of a batch of scales along K, ahead of its
use, and pass them on by shuffles.
"""

import math
from dataclasses import dataclass

from ....runtime.integers import ceil_div
from ...epilogue.layout import Axis
from ...mainloop import Mainloop
from ...mainloop.scales import Scales
from ...plan import Plan
from .common import accumulator_strides

_QUAD = 4
_LANE_COLUMNS = 8  # the lanes of a warp cover this many adjacent columns of an instruction


@dataclass(frozen=True)
class LaneScales:
    scales: Scales
    held: Axis  # the rows of one part of the operand whose products a thread holds
    span: int  # aligned runs of this many rows lie in one block, unless their part starts inside a block

    @property
    def places(self) -> list[tuple[int, int]]:
        """The part and row of each scale that a thread needs. Later parts may reach into one more block."""
        parts = range(self.scales.parts)
        if self.span == 1:
            return [(part, row) for part in parts for row in self.held.offsets]
        return [(part, row) for part in parts for row in range(0, self.held.length + (part > 0), self.span)]

    @property
    def thread_strides(self) -> tuple[tuple[int, int], ...]:
        """What each bit of a thread's index adds to those rows."""
        return self.held.strides if self.span == 1 else ()

    @property
    def quad_bit(self) -> int:
        """The lower of the two bits in which the four lanes differ."""
        return 2 if 0 in self.held.bits else 0

    @property
    def straddles_blocks(self) -> bool:
        """Whether a run of `span` rows may lie in two blocks."""
        return self.span > 1 and self.scales.parts > 1


@dataclass(frozen=True)
class ScaleLoads:
    a: LaneScales | None
    b: LaneScales | None
    per_lane: int  # loads, for one row in one batch
    steps: int  # that one batch serves

    @property
    def operands(self) -> list[LaneScales]:
        return [operand for operand in (self.a, self.b) if operand]

    @property
    def registers(self) -> int:
        """One batch is in use while the next is loaded."""
        return 2 * self.per_lane * sum(len(each.places) * len(each.scales.names) for each in self.operands)


def scale_loads(plan: Plan, mainloop: Mainloop) -> ScaleLoads:
    rows, cols = accumulator_strides(plan)
    a = b = None
    if mainloop.a.scales:
        a = LaneScales(mainloop.a.scales, Axis.of(plan.tile_m, rows), 1)
    if mainloop.b.scales:
        span = math.gcd(mainloop.b.rows, mainloop.b.scales.block_rows)
        span = 1 if plan.swap_ab or span < _LANE_COLUMNS else span
        b = LaneScales(mainloop.b.scales, Axis.of(mainloop.b.rows, cols), span)
    return ScaleLoads(a, b, ceil_div(mainloop.scales_per_step, _QUAD), ceil_div(_QUAD, mainloop.scales_per_step))
