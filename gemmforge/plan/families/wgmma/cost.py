"""What a plan's steps and epilogue cost, for `runtime.dispatch`. Fitted to an H100 under its power limit."""

from ....runtime.launch import Cost
from ...epilogue.schedule import Schedule
from ...plan import Plan
from .operands import Loader

# What one processor does in a nanosecond.
_FLOPS = 5930
_SHARED_BYTES_READ = 220
_BYTES_LOADED = 110
_BYTES_STORED = 60  # while all the others store too
_WARP_INSTRUCTIONS = 5

_STAGE = 15  # nanoseconds that a stage costs its producer
_OUTSIDE_ROW = 2.4  # nanoseconds that the copy engine loses on 128 bytes outside a tensor
_EXPOSED = 0.2  # of an epilogue that other work hides


def cost_of(plan: Plan, schedule: Schedule, a: Loader, b: Loader, neighbours: int) -> Cost:
    mma_m, mma_n = plan.mma_sides
    operand_reads = mma_m // 64 * (64 + mma_n) * plan.tile_k * a.item_bytes
    step = max(2 * mma_m * mma_n * plan.tile_k / _FLOPS, operand_reads / _SHARED_BYTES_READ)
    if plan.consumers > 1 and plan.tile_m * plan.tile_n <= 128 * 128:
        step *= 1.03  # over a long K, such tiles were measured to lose that much and more
    row_bytes = a.bytes / plan.tile_m
    skips_rows = plan.backend == "cutedsl" and a.strip_rows

    slices = plan.subtiles(b.parts)
    moved = sum(staging.bytes for staging in (*schedule.staged_stores.values(), *schedule.staged_reads.values()))
    epilogue = 300 + slices * (schedule.issue_slots * plan.warps / _WARP_INSTRUCTIONS + moved / _BYTES_STORED)
    load = (a.bytes + b.bytes) / _BYTES_LOADED + _STAGE
    hidden = plan.consumers > 1 or load > 1.5 * step  # the ring goes on filling, and the MMAs soon catch up
    return Cost(
        launch=1000,
        step=round(step + 4, 1),
        step_bytes=a.bytes // a.sharers + b.bytes // b.sharers,
        load=round(load, 1),
        missing_row=round(-row_bytes / _BYTES_LOADED if skips_rows else _OUTSIDE_ROW * row_bytes / 128, 2),
        tile=round(_EXPOSED * epilogue if hidden else epilogue),
        drain=round((1 - _EXPOSED) * epilogue if hidden else 0),
        ctas_per_sm=neighbours,
        split=round(600 + plan.tile_m * plan.tile_n / 8),
    )
