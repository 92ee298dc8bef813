"""Which types the MMA instruction multiplies, and where block scales meet them."""

import math
from dataclasses import dataclass
from typing import Literal

from ....dtypes import BF16, E2M1, E4M3, E5M2, E8M0, I8, Dtype
from ....errors import Unsupported
from ....recipe.model import Recipe
from ....targets import TARGETS, Target

# widened:  operands become 16-bit floats in registers, times their scales
# promoted: each run of K is summed apart, times its scales if it has any, and added to the total in f32
# native:   the instruction takes the scales
Scaling = Literal["none", "widened", "promoted", "native"]

_FP8 = (E4M3, E5M2)
_LONGEST_RUN = 128


@dataclass(frozen=True)
class Product:
    a: Dtype
    b: Dtype
    scaling: Scaling = "none"
    run: int = _LONGEST_RUN  # elements of K that one scale of each operand is sure to cover

    @property
    def bits(self) -> int:
        return max(self.a.bits, self.b.bits)


@dataclass(frozen=True)
class Abilities:
    """Of a family's instructions, on chips that have fp8."""

    fp8_depth: int  # the elements of K in one fp8 instruction
    rough_fp8_sums: bool = False  # its fp8 sums keep fewer bits than f32
    mx: bool = False  # takes e8m0 scales for runs of 32
    mixed_mx: bool = False  # also for fp8 by e2m1
    nvfp4: bool = False  # takes e4m3 scales for runs of 16


def product_of(recipe: Recipe, target: Target, can: Abilities) -> Product:
    a, b = recipe.a.dtype, recipe.b.dtype
    scales = [operand.scale for operand in (recipe.a, recipe.b) if operand.scale]
    formats = {scale.dtype for scale in scales}
    run = math.gcd(_LONGEST_RUN, *(scale.block[1] for scale in scales))
    fp8 = a in _FP8 and b in _FP8
    _check_instructions(recipe, target, needs_fp8=fp8 and not (formats and formats <= {E8M0, E4M3}))
    if not scales:
        return Product(a, b, "promoted" if fp8 and can.rough_fp8_sums and not recipe.fast_accum else "none")
    if a.bits == 16:
        return Product(a, a, "widened", run)
    if target.fp8 and can.mx and formats == {E8M0} and run >= 32 and (a.bits == b.bits or can.mixed_mx):
        return Product(a, b, "native", 32)
    if can.nvfp4 and formats == {E4M3} and a is b is E2M1:
        return Product(a, b, "native", 16)
    if target.fp8 and fp8 and run >= can.fp8_depth:
        return Product(a, b, "promoted", run)
    return Product(BF16, BF16, "widened", run)


def _check_instructions(recipe: Recipe, target: Target, needs_fp8: bool) -> None:
    if needs_fp8 and not target.fp8:
        others = ", ".join(name for name, other in TARGETS.items() if other.fp8)
        problem = f"{target} has no MMA instruction for {recipe.a.dtype}"
        raise Unsupported(recipe.position("a"), problem, f"Use bf16 operands or mxfp8, or build for one of {others}.")
    if recipe.a.dtype is I8 and not target.int8:
        problem = f"the tensor cores of {target} have no instruction for i8"
        raise Unsupported(recipe.position("a"), problem, "Use fp8 operands, or build for another target.")
