"""Grids and time estimates. The planner and the wheel share this model, so they agree on what is fast."""

from collections.abc import Callable
from dataclasses import dataclass

from .integers import ceil_div
from .launch import Launch

# Fitted to an H100.
_DRAM_BYTES_PER_NS = 2950.0
_L2_BYTES_PER_NS = 16000.0  # effective, as CTAs see it: most of them read the same lines as other CTAs
_OVERLAP = 4  # p of the p-norm over MMA, L2 and DRAM times: two limits that are nearly met slow each other down
_PADDING_SHARE = 0.1  # of the MMA time under `ragged_m`, added for the power that padded rows draw


@dataclass(frozen=True)
class Work:
    """A call's sizes. `n` is the whole product's width, and `m` and `k` count all experts where they are ragged."""

    m: int
    n: int
    k: int
    e: int = 1
    problem: str = "dense"


@dataclass(frozen=True)
class Geometry:
    """The grid is (blocks, 1, 1) CTAs, in clusters of (cluster, 1, 1)."""

    blocks: int
    cluster: int
    nanoseconds: float


def geometry(launch: Launch, work: Work, resident: Callable[[int], int], splits: int | None = None) -> Geometry:
    """The fastest grid. `resident(size)` is the device's occupancy, in clusters of that many CTAs.

    `splits` pins how many ways K is split, as a tuning table may.
    """
    steps = ceil_div(work.k, launch.tile[2])
    most = max(1, min(launch.most_splits, steps))
    if splits is None:
        # Split-K only within one wave: its CTAs are not persistent, so a second wave pays the prologue again.
        tiles = _cluster_tiles(launch, work)
        choices = [ways for ways in range(1, most + 1) if ways == 1 or tiles <= resident(ways)]
    else:
        choices = [min(splits, most)]
    return min((_geometry(launch, work, resident, ways) for ways in choices), key=lambda grid: grid.nanoseconds)


def _geometry(launch: Launch, work: Work, resident: Callable[[int], int], splits: int) -> Geometry:
    cluster = launch.cluster[0] * launch.cluster[1] * splits
    tiles = _cluster_tiles(launch, work)
    wave_size = max(1, resident(cluster))
    # Split-K reduces its accumulators through the pipeline's stages, so its CTAs cannot go on to another tile.
    clusters = min(tiles, wave_size) if launch.persistent and splits == 1 else tiles
    return Geometry(clusters * cluster, cluster, estimate(launch, work, wave_size, splits))


def estimate(launch: Launch, work: Work, wave_size: int, splits: int) -> float:
    """Nanoseconds: the slowest of the tensor cores, L2 and DRAM, plus the launch and the exposed epilogues.

    `wave_size` is the number of clusters that are resident at once.
    """
    cost = launch.cost
    tiles = _likely_tiles(launch, work)
    waves = ceil_div(tiles, wave_size)
    steps = ceil_div(work.k // work.e if work.problem == "ragged_k" else work.k, launch.tile[2])
    tiles_per_sm = ceil_div(tiles, max(1, wave_size // cost.ctas_per_sm))
    compute = tiles_per_sm * ceil_div(steps, splits) * max(cost.step, _load(launch, work, waves))
    l2 = tiles * launch.cluster[0] * launch.cluster[1] * steps * cost.step_bytes / _L2_BYTES_PER_NS
    dram = cost.element_bytes * _operand_elements(work) / _DRAM_BYTES_PER_NS
    per_tile = cost.tile + (cost.split if splits > 1 else 0)
    if work.problem == "ragged_m":
        # Weights keep streaming through the epilogues of many short tiles, and MMAs on padding still cost power.
        power = _PADDING_SHARE * tiles_per_sm * ceil_div(steps, splits) * cost.step
        return cost.launch + max(compute + waves * per_tile, l2, dram) + power + cost.drain
    overlapped = (compute**_OVERLAP + l2**_OVERLAP + dram**_OVERLAP) ** (1 / _OVERLAP)
    return cost.launch + overlapped + waves * per_tile + cost.drain


def _load(launch: Launch, work: Work, waves: int) -> float:
    """The time to load one K step, corrected for the partial tile at the end of M.

    Where that tile is slower it holds up its whole wave. Where it is faster it only lowers the mean over tiles.
    """
    cost, height = launch.cost, launch.tile[0] * launch.cluster[0]
    m = max(1, work.m // work.e if work.problem == "ragged_m" else work.m)
    among = waves if cost.missing_row > 0 else ceil_div(m, height) * launch.cluster[0]
    return cost.load + cost.missing_row * (-m % height) / among


def _cluster_tiles(launch: Launch, work: Work) -> int:
    """The number of tiles, counting a cluster's as one. For `ragged_m` it is an upper bound over all offsets."""
    rows = ceil_div(work.m, launch.tile[0] * launch.cluster[0])
    cols = ceil_div(work.n, launch.tile[1] * launch.cluster[1])
    return min(rows + work.e - 1, work.m) * cols if work.problem == "ragged_m" else rows * cols * work.e


def _likely_tiles(launch: Launch, work: Work) -> int:
    """The host never sees the offsets. Routing is seldom even, so an expert's last tile is half full on average."""
    if work.problem != "ragged_m" or work.e == 1:
        return _cluster_tiles(launch, work)
    experts = min(work.e, work.m)
    rows = max(experts, ceil_div(work.m, launch.tile[0] * launch.cluster[0]) + experts // 2)
    return rows * ceil_div(work.n, launch.tile[1] * launch.cluster[1])


def _operand_elements(work: Work) -> int:
    if work.problem == "ragged_m":
        return work.k * (work.m + work.n * min(work.e, work.m))
    return work.k * (work.m + work.n) * (work.e if work.problem == "batched" else 1)
