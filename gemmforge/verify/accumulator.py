"""Bounds on the product that hold for any order of summation, split-K included."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..dtypes import BF16, F16, TF32, Dtype
from ..oracle.formats import round_to
from ..recipe.model import Recipe
from .interval import Interval, lowest_bit

_PROMOTION = 128  # an fp8 accumulator is promoted to f32 at least once in this much of K
_FP8_STEP = 2.0**-13  # the precision of Hopper's fp8 MMA, relative to the largest addend
_STATISTICS_ELEMENTS = 1 << 25


@dataclass(frozen=True)
class Factor:
    """An operand [rows, K] in float64, and what the bound needs to know of each row."""

    values: Tensor
    magnitudes: Tensor
    quantum: Tensor  # the largest power of two that divides the whole row
    peak: Tensor
    lone: Tensor  # at most one element is not zero
    rounding: Tensor  # relative error of dequantising to 16 bits, or of reading f32 as tf32


def factor_of(recipe: Recipe, values: Tensor, scaled: bool) -> Factor:
    if not values.shape[1]:
        values = values.new_zeros(len(values), 1)
    wide = TF32 if recipe.a.dtype == TF32 else None if not scaled else F16 if recipe.a.dtype == F16 else BF16
    step = max(1, _STATISTICS_ELEMENTS // values.shape[1])
    statistics = zip(*(_row_statistics(rows, wide) for rows in values.split(step)), strict=True)
    return Factor(values, values.abs(), *(torch.cat(pieces) for pieces in statistics))


def _row_statistics(rows: Tensor, wide: Dtype | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    peak = rows.abs().amax(1)
    rounding = torch.zeros_like(peak)
    if wide == TF32:
        # The 13 lowest bits of the mantissa are rounded or cut off.
        rounding = rounding.masked_fill(((rows.float().view(torch.int32) & 0x1FFF) != 0).any(1), 2.0**-10)
    elif wide:
        # The difference from the zero, the scale and their product may each be rounded.
        unit = 2.0**-11 if wide == F16 else 2.0**-8
        rounding = rounding.masked_fill((round_to(rows, wide) != rows).any(1), 3.1 * unit)
    return lowest_bit(rows).amin(1), peak, (rows != 0).sum(1) <= 1, rounding


def accumulator(recipe: Recipe, a: Factor, b: Factor) -> Interval:
    true = a.values @ b.values.T
    if recipe.acc.kind == "int":
        return Interval(true.long(), true.long())
    depth = a.values.shape[1]
    total = a.magnitudes @ b.magnitudes.T
    reach = (total + true.abs()) / 2  # no partial sum is larger
    quantum = a.quantum[:, None] * b.quantum
    several = ~(a.lone[:, None] | b.lone)

    # Tensor cores align their addends to the largest and cut off what is below its last bit. So a sum is exact
    # while it fits in that many bits, and else each addend may lose about one.
    if recipe.acc == F16:
        rounds = torch.where(several, (reach > quantum * 2.0**11) | (quantum < 2.0**-24), round_to(true, F16) != true)
        error = torch.where(rounds, (depth / 8 + 4) * (2.0**-10 * reach + 2.0**-24), 0.0)
    else:
        rounds = several & ((reach > quantum * 2.0**22) | (quantum < 2.0**-126))
        error = torch.where(rounds, (depth + 32) * (1.5 * 2.0**-24 * reach + 2.0**-149), 0.0)
    if recipe.a.dtype.bits <= 8:
        run = depth if recipe.fast_accum else min(depth, _PROMOTION)
        run_reach = torch.minimum(reach, run * a.peak[:, None] * b.peak)
        rounds = several & (run_reach > quantum / (2 * _FP8_STEP))
        error = error + torch.where(rounds, (run * 17 / 16 + 2) * _FP8_STEP * reach, 0.0)
    if recipe.a.scale or recipe.b.scale or recipe.a.dtype == TF32:
        dequantising = a.rounding[:, None] + b.rounding
        error = error + dequantising * (1 + dequantising) * total
        if recipe.a.dtype == F16:
            error = error + torch.where(dequantising > 0, 2.0**-24 * a.magnitudes.sum(1, keepdim=True), 0.0)

    # Infinity and NaN among the operands reach the sum in every order, so `true` is then the one right value.
    overflows = (reach + error > recipe.acc.highest) & (total < math.inf)
    return Interval(true, true).widen(absolute=error).in_f32().unknown_where(overflows)
