"""An operand's block scales and zeros. Threads read them from global memory, so any width and alignment will do."""

import math
from dataclasses import dataclass

from ....dtypes import E8M0, Dtype
from ....recipe.model import Recipe
from ....runtime.launch import View
from ...arguments import KernelArgument, pointed
from ...epilogue.layout import Axis
from ...plan import Plan
from .operands import accumulator_strides

_LANE_COLUMNS = 8  # the lanes of a warp cover this many adjacent columns of an instruction


@dataclass(frozen=True)
class Scales:
    name: str
    dtype: Dtype
    block: tuple[int, int]
    zero: bool
    stacked: bool  # its first dimension counts experts
    held: Axis  # the rows of one part of the operand whose products a thread holds
    parts: int
    span: int  # aligned runs of this many rows lie in one block, unless their part starts inside a block
    gathered: bool = False

    @property
    def storage(self) -> str:
        return "u8" if self.dtype == E8M0 else self.dtype.name

    @property
    def arguments(self) -> list[KernelArgument]:
        item = self.dtype.storage_bytes
        names = [f"{self.name}_{role}" for role in ("scale", "zero")[: 1 + self.zero]]
        return [pointed(View(name, name, False, item), self.storage, item, 2 + self.stacked) for name in names]

    @property
    def places(self) -> list[tuple[int, int]]:
        """The part and row of each scale that a thread needs. Later parts may reach into one more block."""
        if self.span == 1:
            return [(part, row) for part in range(self.parts) for row in self.held.offsets]
        return [(part, row) for part in range(self.parts) for row in range(0, self.held.length + (part > 0), self.span)]


def scales_of(recipe: Recipe, plan: Plan, parts: int) -> dict[str, Scales]:
    rows, cols = accumulator_strides(plan)
    part_n, made = plan.tile_n // parts, {}
    if scale := recipe.a.scale:
        held = Axis.of(plan.tile_m, rows)
        made["a"] = Scales("a", scale.dtype, scale.block, False, recipe.stacks("a"), held, 1, 1, recipe.gather)
    if scale := recipe.b.scale:
        held = Axis.of(part_n, cols)
        span = math.gcd(part_n, scale.block[0])
        span = 1 if plan.swap_ab or span < _LANE_COLUMNS else span
        made["b"] = Scales("b", scale.dtype, scale.block, recipe.b.zero, recipe.stacks("b"), held, parts, span)
    return made
