"""tcgen05 in CuTeDSL: one block to a tile of 128 rows, with two accumulators in tensor memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from ....recipe.model import Recipe
from ....runtime.integers import round_up
from ....runtime.launch import Cost
from ....targets import Backend, Target
from ...arguments import EpilogueArguments, size
from ...epilogue.layout import Axis, Layout
from ...epilogue.lower import lower
from ...epilogue.schedule import Schedule
from ...kernel_spec import InfeasiblePlanError, KernelSpec, launch_of, scheduled
from ...plan import Plan
from ...problem import problem_arguments
from ..common.buffers import best_buffered
from ..common.cost import epilogue_nanoseconds
from ..common.product import Abilities
from ..wgmma.operands import Loader
from ..wgmma.problems import routed
from .descriptors import Mma
from .rules import check, plain_product

_ABILITIES = Abilities(fp8_depth=32)
_LANES = 128  # of tensor memory
_STEP_BYTES = 128
_LONGEST_LOAD = 32  # columns
_MOST_SUMS = 128  # registers of a thread, in one slice
_BARRIER_BYTES = 512
_MOST_STAGES = 8
# Of one processor, roughly: they only rank tiles.
_FLOPS_PER_NS = 11000
_LOADED_BYTES_PER_NS = 90


@dataclass(frozen=True)
class Facts:
    accumulators: ClassVar[int] = 2

    a: Loader
    b: Loader
    layout: Layout  # of a slice
    warps: int
    team_bytes: int

    @property
    def mma(self) -> Mma:
        return Mma.of(self.a, self.b)

    @property
    def stage_bytes(self) -> int:
        return self.a.bytes + self.b.bytes

    @property
    def tensor_columns(self) -> int:
        """Only a power of two can be allocated."""
        return self.accumulators << (self.b.rows * self.b.parts - 1).bit_length()

    @property
    def run(self) -> int:
        return min(self.layout.cols.run, _LONGEST_LOAD)

    @property
    def producers(self) -> int:
        return 4 if self.a.route.gathered else 1

    @property
    def helpers(self) -> int:
        """The warps beside the team. A team of 8 takes their registers, which move between whole warpgroups."""
        return self.producers + 1 if self.warps == 4 else (self.producers // 4 + 1) * 4

    @property
    def helper_registers(self) -> int:
        return 56 if self.a.route.gathered else 40

    @property
    def team_registers(self) -> int:
        """0 leaves every warp what it starts with. No more can be dealt out than the block started with."""
        groups = (self.warps + self.helpers) // 4
        pool = 512 // groups // 8 * 8 * groups
        return (pool - self.helpers // 4 * self.helper_registers) // 2 // 8 * 8 if self.warps == 8 else 0


def roles(recipe: Recipe, target: Target, backend: Backend) -> list[list[Plan]]:
    wide, narrow = ((256, 8), (192, 8), (128, 8)), ((64, 4), (128, 8))
    return [[_shape(recipe, target, *tile) for tile in role] for role in (wide, narrow)]


def shapes(recipe: Recipe, target: Target, backend: Backend) -> Iterator[Plan]:
    return (_shape(recipe, target, width, warps) for width in range(256, 0, -32) for warps in (8, 4))


def _shape(recipe: Recipe, target: Target, width: int, warps: int) -> Plan:
    return Plan(target, "cutedsl", _LANES, width, _depth(recipe, target), 0, warps, group_m=16)


def _depth(recipe: Recipe, target: Target) -> int:
    return 8 * _STEP_BYTES // plain_product(recipe, target, _ABILITIES).bits


def fit(recipe: Recipe, shape: Plan) -> Plan:
    """Prefers slices that give each thread 32 sums."""
    _check(recipe, shape)
    program = lower(recipe, shape.target)
    part_n = shape.tile_n // program.parts
    widths = [width for width in range(16, part_n + 1, 16) if part_n % width == width % program.granule(1) == 0]
    widths.sort(key=lambda width: (width % 32, abs(width * program.parts - 8 * shape.warps)))

    def deepest(width: int, buffers: int, prefetch: int) -> Plan:
        return _deepest(
            recipe, replace(shape, subtile_n=width, buffers=buffers, prefetch=min(prefetch, part_n // width))
        )

    return best_buffered(widths[:2], deepest, "its tile does not hold whole groups")


def _deepest(recipe: Recipe, plan: Plan) -> Plan:
    facts, schedule = _decide(recipe, plan)
    stages = (plan.target.shared_bytes - _BARRIER_BYTES - facts.team_bytes) // facts.stage_bytes
    if stages < 2:
        raise InfeasiblePlanError("its stages and staging buffers do not fit in shared memory")
    buffers, prefetch = plan.buffers * bool(schedule.staged_stores), plan.prefetch * bool(schedule.staged_reads)
    return replace(plan, stages=min(stages, _MOST_STAGES), buffers=buffers, prefetch=prefetch)


def kernel_spec(recipe: Recipe, plan: Plan) -> KernelSpec:
    _check(recipe, plan)
    facts, schedule = _decide(recipe, plan)
    shared = plan.stages * facts.stage_bytes + facts.team_bytes + _BARRIER_BYTES
    if not 2 <= plan.stages <= _MOST_STAGES or shared > plan.target.shared_bytes:
        raise InfeasiblePlanError(
            f"it needs 2 to {_MOST_STAGES} stages within {plan.target.shared_bytes} bytes, not {shared}"
        )
    maps = (*facts.a.arguments(plan.backend), *facts.b.arguments(plan.backend))
    operands = (*maps, size("m"), size("n"), size("k"), *problem_arguments(recipe))
    if facts.a.strip_rows:
        operands += (facts.a.strips(),)
    epilogue = EpilogueArguments(recipe, schedule, plan.backend)
    launch = launch_of(
        [*operands, *epilogue.all],
        plan,
        pdl=True,
        cost=_cost(plan, facts, schedule),
        threads=32 * (plan.warps + facts.helpers),
        shared_bytes=shared,
    )
    patterns = (r"UTC\w*MMA", "UTCBAR", "UTMALDG", "LDTM")
    return KernelSpec(recipe, plan, schedule, "tcgen05", facts, operands, epilogue, launch, patterns)


def _check(recipe: Recipe, plan: Plan) -> None:
    depth = _depth(recipe, plan.target)
    rules = {
        f"its tile must be {_LANES} x a multiple of 32 x {depth}": (plan.tile_m, plan.tile_k) == (_LANES, depth)
        and plan.tile_n % 32 == 0,
        "it needs 4 or 8 warps": plan.warps in (4, 8),
        "its tile cannot be shared among the chunks of b": plan.tile_n % (16 * lower(recipe, plan.target).parts) == 0,
    }
    check(plan, rules)


def _decide(recipe: Recipe, plan: Plan) -> tuple[Facts, Schedule]:
    program = lower(recipe, plan.target)
    part_n = plan.tile_n // program.parts
    a = routed(recipe, Loader("a", recipe.a.dtype, recipe.a_k_major, plan.tile_m, plan.tile_k))
    b = routed(recipe, Loader("b", recipe.b.dtype, recipe.b_k_major, part_n, plan.tile_k, program.parts))
    rules = {
        "its slices do not divide its tile": part_n % plan.subtile_n == plan.subtile_n % 16 == 0,
        "it prefetches more slices than a tile has": plan.prefetch <= min(8, part_n // plan.subtile_n),
        "the rows of its tiles are too short to swizzle": b.swizzle >= 32,
        "its sums do not fit in registers": plan.subtile_n * program.parts * 4 <= _MOST_SUMS * plan.warps,
    }
    check(plan, rules)
    # Thread i of a warpgroup reads lane i. Two warpgroups take turns along it, in the longest runs that suit any group.
    turns = {7: (plan.subtile_n & -plan.subtile_n) // 2} if plan.warps == 8 else {}
    layout = Layout(Axis.of(_LANES, {bit: 1 << bit for bit in range(7)}), Axis.of(plan.subtile_n, turns))
    schedule = scheduled(program, layout, 32, reads=plan.prefetch > 0, stores=plan.buffers > 0)
    stores, reads = schedule.output_bytes, schedule.input_bytes
    team = stores * plan.buffers + reads * plan.prefetch + round_up(schedule.exchange_bytes, 16)
    return Facts(a, b, layout, plan.warps, team), schedule


def _cost(plan: Plan, facts: Facts, schedule: Schedule) -> Cost:
    """All but the last tile's epilogue hides behind the next tile's MMAs."""
    flops = plan.tile_m * plan.tile_n * _STEP_BYTES
    step = max(flops / _FLOPS_PER_NS, facts.stage_bytes / _LOADED_BYTES_PER_NS)
    epilogue = epilogue_nanoseconds(plan, schedule)
    exposed, last = round(0.1 * epilogue), round(epilogue)
    return Cost(launch=3000, step=round(step, 1), step_bytes=facts.stage_bytes, tile=exposed, drain=last)
