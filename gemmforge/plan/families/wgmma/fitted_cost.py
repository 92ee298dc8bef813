"""What a dense or batched kernel of 16-bit operands costs, from the rates that `python -m benchmarks.fit` found."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from ....runtime.codec import decode
from ....runtime.launch import Cost, DynamicTile, MemoryRates
from ...mainloop.tma import TmaLoad
from .common import HALF_BYTES, SharedUse, WgmmaParams

RATES_FILE = Path(__file__).with_name("rates.json")


@dataclass(frozen=True)
class Rates:
    """Of one SM, in nanoseconds and in units a nanosecond."""

    flops: float
    loaded_bytes: float
    stage: float  # that a stage costs its producer
    latency: float  # of a stage's loads, which the other stages have to cover
    outside_row: float  # that TMA loses on 64 elements of a row outside a tensor
    outside_col: float  # the same, where K is not contiguous
    warp_instructions: float  # of an epilogue
    staged_bytes: float  # of an epilogue's inputs and outputs, while all other SMs move theirs
    direct_bytes: float  # the same, where threads load or store them
    subtile: float  # for its barrier
    exchange: float  # for each reduction that spans warps
    cooperative_exposure: float  # the share of an epilogue that holds up the next mainloop
    pingpong_exposure: float
    launch: float
    small_launch: float  # of a kernel that fits on an SM beside the one before
    gluon_launch: float
    split_elements: float  # of partial accumulators that are sent and added
    memory: MemoryRates


RATES = decode(Rates, json.loads(RATES_FILE.read_bytes()))


def fitted_cost(use: SharedUse, params: WgmmaParams, tiles: tuple[DynamicTile, ...], rates: Rates = RATES) -> Cost:
    plan = use.plan
    whole = _of_tile(use, params, plan.tile_m, plan.tile_n, plan.stages, rates)
    return replace(
        whole, by_tile=tuple(_of_tile(use, params, tile.tile_m, tile.tile_n, tile.stages, rates) for tile in tiles)
    )


def _of_tile(use: SharedUse, params: WgmmaParams, tile_m: int, tile_n: int, stages: int, rates: Rates) -> Cost:
    plan, schedule = use.plan, use.schedule
    row_bytes = 2 * plan.tile_k

    def missing(load: TmaLoad) -> float:
        if load.method == "tma_strips":
            return -row_bytes / rates.loaded_bytes if load.side == "a" else 0
        return (rates.outside_row if load.tile.k_major else rates.outside_col) * plan.tile_k / 64

    elements = plan.subtile_rows * plan.subtile_n * schedule.program.parts  # of one subtile
    staged, direct = schedule.staged_bytes, schedule.direct_bytes
    exchanges = sum(schedule.owners(value).warps > 1 for value in schedule.reductions)
    subtile = schedule.issue_slots * plan.warps / rates.warp_instructions + rates.subtile + exchanges * rates.exchange
    subtile += staged / rates.staged_bytes + direct / rates.direct_bytes
    epilogue = tile_m * tile_n / elements * subtile
    exposure = rates.pingpong_exposure if plan.consumers > 1 else rates.cooperative_exposure
    small = plan.warps * plan.consumers == 4 and use.total <= HALF_BYTES
    return Cost(
        launch=rates.gluon_launch if plan.backend == "gluon" else rates.small_launch if small else rates.launch,
        step=2 * tile_m * tile_n * plan.tile_k / rates.flops,
        load=(tile_m + tile_n) * row_bytes / rates.loaded_bytes + rates.stage,
        latency=rates.latency / stages,
        missing_row=missing(params.a),
        missing_col=missing(params.b),
        tile=exposure * epilogue,
        drain=(1 - exposure) * epilogue,
        split=tile_m * tile_n / rates.split_elements,
        ctas_per_sm=2 if small else 1,
        result_bytes=(staged + direct) / elements,
        rates=rates.memory,
    )
