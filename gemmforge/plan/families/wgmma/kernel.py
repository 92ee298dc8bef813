"""One plan's accumulator layout, shared memory and launch."""

from dataclasses import dataclass, replace
from functools import lru_cache

from ....recipe.model import Recipe
from ....runtime.integers import ceil_div, round_up
from ...arguments import EpilogueArguments, size
from ...epilogue.layout import Axis, Layout
from ...epilogue.lower import lower
from ...epilogue.schedule import Schedule
from ...kernel_spec import InfeasiblePlanError, KernelSpec, enforce, launch_of, scheduled
from ...plan import Plan
from ...problem import problem_arguments
from .cost import cost_of
from .feeds import Feed, feed_of, feed_rules, is_crowded, stored_as
from .narrow_cost import with_feed
from .operands import Loader, accumulator_strides
from .problems import problem_rules, routed

_MMA_ROWS = 64
_MOST_ACCUMULATORS = 208  # registers of a thread
_MOST_SPLITS = 8  # the largest portable cluster
_BARRIER_BYTES = 512
_MOST_STAGES = 12
_MOST_BUFFERS = 8
_DEEP_ENOUGH = 4
# Small tiles leave half of the shared memory free, so that the next kernel can start beside this one.
_HALF_BYTES = 113 * 1024
_SMALL_STAGE = 16 * 1024  # bytes of `b`


@dataclass(frozen=True)
class Facts:
    a: Loader
    b: Loader
    mma_m: int  # the team's share of the instruction's sides: the tile, or with `swap` its transpose
    mma_n: int
    # One team's shared memory, in bytes.
    store_buffer: int
    team_bytes: int
    feed: Feed

    @property
    def stage_bytes(self) -> int:
        return self.a.bytes + self.b.bytes


def fit(recipe: Recipe, shape: Plan) -> Plan:
    """Takes depth in the ring first, then room to overlap stores and reads, then wide slices."""
    _check_shape(recipe, shape)
    sliced = _slicings(recipe, shape)
    tiny = shape.swap_ab and shape.tile_m <= 32
    reads = (0,) if shape.split_k or (shape.swap_ab and shape.consumers == 1) else (2, 1)
    buffering = [(0, 0)] if tiny else [(stores, ahead) for stores in (2, 1) for ahead in reads]
    # Registers let only one block of 8 warps onto a processor.
    halved = tiny and shape.warps == 4 and shape.tile_n * shape.tile_k * recipe.b.dtype.bits <= 8 * _SMALL_STAGE
    best, problem = None, InfeasiblePlanError()
    for options in (buffering, [(0, 0)]):
        for some in (sliced[:2], sliced[2:]):
            for plan in (replace(each, buffers=b, prefetch=p) for b, p in options for each in some):
                try:
                    plan = _deepest(recipe, plan, _HALF_BYTES if halved else shape.target.shared_bytes)
                except InfeasiblePlanError as error:
                    problem = error
                    continue
                if plan.stages >= _DEEP_ENOUGH:
                    return plan
                best = plan if best is None or plan.stages > best.stages else best
        if best and best.stages >= 3:
            break
    if best is None:
        raise problem
    return best


def _slicings(recipe: Recipe, shape: Plan) -> list[Plan]:
    """Slices run along the instruction's wide side, which lies in registers. Best are those that fill whole copies."""
    program = lower(recipe, shape.target)
    part_n = shape.tile_n // program.parts
    if shape.swap_ab and (shape.backend == "gluon" or program.moves_rows or shape.tile_m <= 32):
        return [replace(shape, subtile_n=part_n)]
    side, granule = (shape.tile_m, program.granule(0)) if shape.swap_ab else (part_n, program.granule(1))
    ideal = 32 if shape.swap_ab or shape.split_k else 64
    widths = [width for width in range(8, side + 1, 8) if side % width == width % granule == 0] or [side]
    widths.sort(key=lambda width: (-min(width & -width, 16 if shape.swap_ab else 32), abs(width - ideal), width))
    if shape.swap_ab:
        return [replace(shape, subtile_n=part_n, subtile_m=width % side) for width in widths]
    return [replace(shape, subtile_n=width) for width in widths]


def _deepest(recipe: Recipe, plan: Plan, budget: int) -> Plan:
    schedule = _schedule(recipe, plan)
    facts = _facts(recipe, plan, schedule)
    room = (budget - _BARRIER_BYTES - plan.consumers * facts.team_bytes) // facts.stage_bytes
    stages = min(room, plan.stages or _MOST_STAGES)  # a shape may set a limit of its own
    if stages < 2:
        raise InfeasiblePlanError("its stages and staging buffers do not fit in shared memory")
    prefetch = min(plan.prefetch, plan.subtiles(facts.b.parts)) if schedule.staged_reads else 0
    buffers = plan.buffers if schedule.staged_stores else 0
    if buffers and plan.backend == "cutedsl":
        # An epilogue ends once its last slices lie in buffers, so what the ring leaves over is spent on more of those.
        spare = (budget - _BARRIER_BYTES - stages * facts.stage_bytes) // plan.consumers - facts.team_bytes
        buffers = max(buffers, min(buffers + spare // facts.store_buffer, plan.subtiles(facts.b.parts), _MOST_BUFFERS))
    return replace(plan, stages=stages, prefetch=prefetch, buffers=buffers)


def kernel_spec(recipe: Recipe, plan: Plan) -> KernelSpec:
    _check_shape(recipe, plan)
    schedule = _schedule(recipe, plan)
    facts = _facts(recipe, plan, schedule)
    ring = plan.stages * facts.stage_bytes
    shared = ring + plan.consumers * facts.team_bytes + _BARRIER_BYTES
    if not 2 <= plan.stages <= _MOST_STAGES or shared > plan.target.shared_bytes:
        raise InfeasiblePlanError(
            f"it needs 2 to {_MOST_STAGES} stages within {plan.target.shared_bytes} bytes, not {shared}"
        )
    if schedule.staged_reads and plan.prefetch > min(8, plan.subtiles(facts.b.parts)):
        raise InfeasiblePlanError("it prefetches more slices than a tile has")
    operands = (*facts.a.arguments(plan.backend), *facts.b.arguments(plan.backend), size("m"), size("n"), size("k"))
    operands += (*problem_arguments(recipe), *facts.feed.arguments)
    if plan.backend == "cutedsl" and facts.a.strip_rows:
        operands += (facts.a.strips(),)
    epilogue = EpilogueArguments(recipe, schedule, plan.backend)
    producers = 4 if plan.warps * plan.consumers > 4 or recipe.gather else 1  # registers move between whole warpgroups
    neighbours = 2 if shared <= _HALF_BYTES and producers == 1 else 1
    launch = launch_of(
        [*operands, *epilogue.all],
        plan,
        most_splits=_most_splits(plan, plan.subtiles(facts.b.parts), ring),
        pdl=True,
        cost=with_feed(cost_of(plan, schedule, facts.a, facts.b, neighbours), recipe, plan, facts.feed),
        threads=32 * (plan.warps * plan.consumers + producers),
        shared_bytes=shared,
    )
    return KernelSpec(
        recipe, plan, schedule, "wgmma", facts, operands, epilogue, launch, (facts.feed.instruction, "UTMALDG")
    )


def _most_splits(plan: Plan, slices: int, ring: int) -> int:
    """A block receives the other blocks' sums for its slices in its ring."""
    slice_bytes, splits = 4 * plan.tile_m * plan.tile_n // slices, 1
    while plan.split_k and splits < _MOST_SPLITS and ceil_div(slices, splits + 1) * splits * slice_bytes <= ring:
        splits += 1
    return splits


def _check_shape(recipe: Recipe, plan: Plan) -> None:
    parts = lower(recipe, plan.target).parts
    mma_m, mma_n = plan.mma_sides
    step_m = 16 * plan.warps * (parts if plan.swap_ab else 1)
    step_n = 16 * (1 if plan.swap_ab else parts)
    cluster = plan.cluster_m * plan.cluster_n
    sizes = (plan.tile_m, plan.tile_n, plan.tile_k)
    rules = {
        "sizes and counts must be positive": min(*sizes, plan.subtile_n, plan.group_m, plan.cluster_m, plan.cluster_n)
        > 0
        and min(plan.buffers, plan.prefetch) >= 0,
        "it needs one team of 4 or 8 warps, or two of 4": (plan.warps, plan.consumers) in ((4, 1), (8, 1), (4, 2)),
        "its tile is no whole number of MMAs": step_m > 0 and mma_m % step_m == mma_n % step_n == 0 and mma_n <= 256,
        "its tile is taller than one copy": max(plan.tile_m, plan.tile_n // parts) <= 256,
        "its accumulator does not fit in registers": mma_m * mma_n <= _MOST_ACCUMULATORS * 32 * plan.warps,
        "a cluster is two blocks, or else splits K": cluster == 1 or (cluster == 2 and not plan.split_k),
        "only a single team without prefetch can split K": not plan.split_k or plan.consumers == 1,
    }
    if plan.backend == "gluon":
        rules["Gluon's tiles are powers of two"] = all(side.bit_count() == 1 for side in sizes)
        rules["Gluon kernels use no clusters"] = cluster == 1 and not plan.split_k
    if all(rules.values()):
        rules = feed_rules(recipe, plan, parts) | problem_rules(recipe, plan)
    enforce(rules)


def _schedule(recipe: Recipe, plan: Plan) -> Schedule:
    part_n = plan.tile_n // lower(recipe, plan.target).parts
    if part_n % plan.subtile_n or plan.subtile_n % 8 or (plan.swap_ab and plan.subtile_n != part_n):
        raise InfeasiblePlanError("its slices do not divide its tile")
    if plan.subtile_m and (plan.subtile_m < 0 or plan.tile_m % plan.subtile_m or plan.subtile_m % 8):
        raise InfeasiblePlanError("its slices do not divide its tile")
    if plan.subtile_m and (not plan.swap_ab or plan.backend == "gluon" or lower(recipe, plan.target).moves_rows):
        raise InfeasiblePlanError("only a swapped CuTeDSL tile whose rows stay in place is sliced along m")
    reads = plan.prefetch > 0 and not plan.split_k
    return _scheduled(recipe, replace(plan, stages=0, buffers=0, prefetch=0, group_m=0), reads, plan.buffers > 0)


def _early_registers(plan: Plan) -> int:
    """For reads that are issued one slice ahead. Two slices' worth are held beside the accumulator."""
    sums = plan.tile_m * plan.tile_n // (32 * plan.warps)
    if plan.backend == "gluon" and plan.consumers > 1:
        return 0
    return 32 if sums <= 128 else (_MOST_ACCUMULATORS - sums) // 2


@lru_cache(maxsize=256)
def _scheduled(recipe: Recipe, plan: Plan, reads: bool, stores: bool) -> Schedule:
    rows, cols = accumulator_strides(plan)
    layout = Layout(Axis.of(plan.subtile_rows, rows), Axis.of(plan.subtile_n, cols))
    program, early = lower(recipe, plan.target), 0 if is_crowded(recipe, plan) else _early_registers(plan)
    return scheduled(program, layout, 32, reads=reads, stores=stores, early=early)


def _facts(recipe: Recipe, plan: Plan, schedule: Schedule) -> Facts:
    parts = schedule.program.parts
    a = Loader("a", recipe.a.dtype, recipe.a_k_major, plan.tile_m, plan.tile_k, sharers=plan.cluster_n)
    b = Loader("b", recipe.b.dtype, recipe.b_k_major, plan.tile_n // parts, plan.tile_k, parts, plan.cluster_m)
    a, b = routed(recipe, a), routed(recipe, b)
    stores, reads = schedule.output_bytes, schedule.input_bytes
    exchange = round_up(schedule.exchange_bytes, 1024)
    mma_m, mma_n = plan.mma_sides
    feed = feed_of(recipe, plan, parts)
    team_bytes = stores * plan.buffers + reads * plan.prefetch + exchange + feed.scratch_bytes
    a, b = stored_as(recipe, a, plan.backend), stored_as(recipe, b, plan.backend)
    return Facts(a, b, mma_m, mma_n, stores, team_bytes, feed)
