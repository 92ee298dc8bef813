"""What low-precision and packed operands change in a plan's cost. The constants are fitted to times on an H100."""

from dataclasses import replace

from ....recipe.model import Recipe
from ....runtime.launch import Cost
from ...plan import Plan
from .feeds import Feed, in_fours
from .operands import TILE_BYTES

_CYCLES_PER_NS = 1.55
_FLOPS_PER_CYCLE = 4096  # in 16 bits
_L2_BYTES_PER_CYCLE = 50  # into one block
_COPIED_ROW_CYCLES = 1.8  # however short the row
_DECODED_PER_CYCLE = {"u4": 56, "e2m1": 45, "e4m3": 36, "e5m2": 36}  # weights, with two warpgroups at work
_DECODING_CYCLES = 150  # for a step's scales, and the wait at its end
_WIDENED_PER_CYCLE = 20  # elements
_WIDENING_CYCLES = 250  # for a step's barriers
_PROMOTION_CYCLES = 230  # from the end of one wave's MMAs to the start of the next, which a second warpgroup hides


def with_feed(cost: Cost, recipe: Recipe, plan: Plan, feed: Feed) -> Cost:
    a, b = recipe.a, recipe.b
    if b.dtype.bits == 16 and a.transform == b.transform == "none":
        return cost
    step = max(_copy_cycles(recipe, plan), _loop_cycles(recipe, plan, feed)) / _CYCLES_PER_NS
    if in_fours(recipe, plan):  # the other three decode while one block sums a split tile
        cost = replace(cost, ctas_per_sm=4, split=cost.split / 4)
    scale_bits = (1 + b.zero) * b.scale.dtype.bits / (b.scale.block[0] * b.scale.block[1]) if b.scale else 0
    return replace(cost, step=round(step, 1), element_bytes=round((b.dtype.bits + scale_bits) / 8, 3))


def _loop_cycles(recipe: Recipe, plan: Plan, feed: Feed) -> float:
    mma_m, mma_n = plan.mma_sides
    # A narrow instruction is bound by reading its first operand, unless that is in registers.
    width = mma_n if feed.way == "decoded" else max(mma_n, 32 + mma_n // 2)
    cycles = 2 * mma_m * width * plan.tile_k * feed.types["a"].bits / 16 / _FLOPS_PER_CYCLE
    if feed.way == "decoded":
        decoding = plan.tile_n * plan.tile_k / _DECODED_PER_CYCLE[recipe.b.dtype.name]
        if in_fours(recipe, plan):
            return cycles + decoding + _DECODING_CYCLES / 2
        # Three of the narrowest blocks fit on a processor, and the estimate counts two as its full speed.
        return (cycles + decoding + _DECODING_CYCLES) * (1.25 if plan.tile_n == 64 else 1)
    if feed.way == "widened":
        elements = plan.tile_k * sum(widening.rows for widening in feed.widenings.values())
        return cycles + elements / _WIDENED_PER_CYCLE + _WIDENING_CYCLES
    if feed.way == "promoted" and (plan.warps == 4 or plan.backend == "gluon"):
        return cycles + _PROMOTION_CYCLES * (mma_m // (16 * plan.warps)) * (mma_n // feed.wave_n)
    if feed.way == "promoted":
        return max(1.02 * cycles, cycles / 2 + 1.5 * _PROMOTION_CYCLES)
    return cycles


def _copy_cycles(recipe: Recipe, plan: Plan) -> float:
    """A pre-tiled operand comes in such short rows that their number binds, and not their bytes."""
    loaded, rows = 0.0, 0.0
    for operand, side, sharers in ((recipe.a, plan.tile_m, plan.cluster_n), (recipe.b, plan.tile_n, plan.cluster_m)):
        depth = plan.tile_k * operand.dtype.bits / 8
        loaded += side * depth
        rows += side / sharers * max(1, depth / (128 if operand.transform == "none" else TILE_BYTES))
    return max(loaded / _L2_BYTES_PER_CYCLE, rows * _COPIED_ROW_CYCLES)
