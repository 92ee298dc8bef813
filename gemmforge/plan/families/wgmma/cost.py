"""What a plan's K steps and epilogue cost, for `runtime.estimate`. Set by hand from timings on an H100."""

from dataclasses import replace

from ....recipe.model import Recipe
from ....runtime.launch import Cost, DynamicTile
from ...mainloop import Mainloop
from ...mainloop.formats import FORMATS
from ...mainloop.pretiled import TILE_BYTES
from ...plan import Plan
from .common import HALF_BYTES, SharedUse, WgmmaParams, mmas_down
from .fitted_cost import fitted_cost
from .tiles import has_four_ctas_per_sm

# What one SM does in a nanosecond.
_FLOPS = 5930
_SHARED_BYTES_READ = 220
_BYTES_LOADED = 110
_BYTES_STORED = 60  # while all the others store too
_WARP_INSTRUCTIONS = 5

_STAGE = 15  # nanoseconds that a stage costs its producer
_OUTSIDE_ROW = 2.4  # nanoseconds that TMA loses on 128 bytes outside a tensor
_EXPOSED = 0.2  # of an epilogue that other work overlaps

# The steps of 8-bit, 4-bit and pre-tiled operands have a fit of their own, in cycles.
_CYCLES_PER_NS = 1.55
_FLOPS_PER_CYCLE = 4096  # in 16 bits
_L2_BYTES_PER_CYCLE = 50  # into one CTA
_COPIED_ROW_CYCLES = 1.8  # however short the row
_REGISTER_STEP_CYCLES = 150  # of a step that dequantises in registers: for its scales, and the wait at its end
_REWRITTEN_PER_CYCLE = 20  # elements that are dequantised in shared memory
_INT4_AS_FP8_PER_CYCLE = 64  # codes: four integer instructions make four
_SHARED_STEP_CYCLES = 250  # for the barriers of such a step
_PROMOTION_CYCLES = 230  # between one instruction's result and the next one's start, which a second warpgroup can hide


def cost_of(
    recipe: Recipe,
    use: SharedUse,
    params: WgmmaParams,
    tiles: tuple[DynamicTile, ...] = (),
    *,
    overlaps_promotion: bool,
) -> Cost:
    """`overlaps_promotion` is whether one warpgroup's MMAs run while the other promotes."""
    if tiles:
        return fitted_cost(use, params, tiles)
    plan, mainloop = use.plan, use.mainloop
    cost = _cost_in_16_bits(use, params)
    if all(tile.dtype.bits == 16 and not tile.pretiled for tile in mainloop.operands):
        return cost
    cycles = max(_copy_cycles(params), _mainloop_cycles(recipe, plan, mainloop, params, overlaps_promotion))
    if has_four_ctas_per_sm(recipe, plan):  # the other three dequantise while one adds up a split tile
        cost = replace(cost, ctas_per_sm=4, split=cost.split / 4)
    scales = mainloop.b.scales
    scale_bits = len(scales.names) * scales.dtype.bits / (scales.block_rows * scales.block_k) if scales else 0
    element_bytes = round((mainloop.b.dtype.bits + scale_bits) / 8, 3)
    return replace(cost, step=round(cycles / _CYCLES_PER_NS, 1), element_bytes=element_bytes)


def _cost_in_16_bits(use: SharedUse, params: WgmmaParams) -> Cost:
    plan, schedule, a, b = use.plan, use.schedule, use.mainloop.a, use.mainloop.b
    mma_m, mma_n = plan.mma_sides
    operand_reads = mma_m // 64 * (64 + mma_n) * plan.tile_k * a.item_bytes
    step = max(2 * mma_m * mma_n * plan.tile_k / _FLOPS, operand_reads / _SHARED_BYTES_READ)
    if plan.consumers > 1 and plan.tile_m * plan.tile_n <= 128 * 128:
        step *= 1.03  # over a long K, such tiles were measured to lose that much and more
    row_bytes = a.bytes / plan.tile_m
    missing_row = -row_bytes / _BYTES_LOADED if params.a.method == "tma_strips" else _OUTSIDE_ROW * row_bytes / 128

    moved = schedule.staged_bytes
    subtile = schedule.issue_slots * plan.warps / _WARP_INSTRUCTIONS + moved / _BYTES_STORED
    epilogue = 300 + plan.subtiles(b.parts) * subtile
    load = (a.bytes + b.bytes) / _BYTES_LOADED + _STAGE
    # Where loads are the limit, the pipeline fills during an epilogue, and the MMAs soon catch up.
    overlapped = plan.consumers > 1 or load > 1.5 * step
    one_warpgroup = plan.warps * plan.consumers == 4 and not a.access.gathered
    return Cost(
        launch=1000,
        step=round(step + 4, 1),
        step_bytes=a.bytes // params.a.multicast + b.bytes // params.b.multicast,
        load=round(load, 1),
        missing_row=round(missing_row, 2),
        tile=round(_EXPOSED * epilogue if overlapped else epilogue),
        drain=round((1 - _EXPOSED) * epilogue if overlapped else 0),
        ctas_per_sm=2 if one_warpgroup and use.total <= HALF_BYTES else 1,
        split=round(600 + plan.tile_m * plan.tile_n / 8),
    )


def _mainloop_cycles(recipe: Recipe, plan: Plan, mainloop: Mainloop, params: WgmmaParams, overlaps: bool) -> float:
    mma_m, mma_n = plan.mma_sides
    # A narrow instruction is bound by reading its first operand, unless that is in registers.
    width = mma_n if mainloop.kind == "dequantised_in_registers" else max(mma_n, 32 + mma_n // 2)
    cycles = 2 * mma_m * width * plan.tile_k * mainloop.mma_bits / 16 / _FLOPS_PER_CYCLE
    match mainloop.kind:
        case "dequantised_in_registers":
            cycles += plan.tile_n * plan.tile_k / FORMATS[mainloop.b.dtype.name].codes_per_cycle
            if has_four_ctas_per_sm(recipe, plan):
                return cycles + _REGISTER_STEP_CYCLES / 2
            # Three of the narrowest CTAs fit on an SM, and the estimate counts two as its full speed.
            return (cycles + _REGISTER_STEP_CYCLES) * (1.25 if plan.tile_n == 64 else 1)
        case "dequantised_in_shared":
            elements = plan.tile_k * sum(tile.all_rows for tile in mainloop.converted)
            return cycles + elements / _REWRITTEN_PER_CYCLE + _SHARED_STEP_CYCLES
        case "promoted" if mainloop.b.converted:
            decoding = plan.tile_n * plan.tile_k / _INT4_AS_FP8_PER_CYCLE
            latency = _PROMOTION_CYCLES * mmas_down(plan)
            return max(1.02 * cycles, max(cycles, decoding) / (2 if overlaps else 1) + decoding / 2 + latency)
        case "promoted" if overlaps:
            return max(1.02 * cycles, cycles / 2 + 1.5 * _PROMOTION_CYCLES)
        case "promoted":
            return cycles + _PROMOTION_CYCLES * mmas_down(plan) * (mma_n // params.instruction_n)
    return cycles


def _copy_cycles(params: WgmmaParams) -> float:
    """A pre-tiled operand comes in such short rows that their number is the limit, and not their bytes."""
    loaded, rows = 0.0, 0.0
    for load in (params.a, params.b):
        tile = load.tile
        loaded += tile.bytes
        row_bytes = tile.bytes / tile.all_rows
        rows += tile.all_rows / load.multicast * max(1, row_bytes / (TILE_BYTES if tile.pretiled else 128))
    return max(loaded / _L2_BYTES_PER_CYCLE, rows * _COPIED_ROW_CYCLES)
