"""Datacentre Blackwell: TMA feeds a ring, one warp issues MMAs into tensor memory, and a team finishes tiles."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace

from ...recipe.model import Recipe
from ...runtime.launch import Cost
from ...targets import Backend, Target
from ..arguments import EpilogueArguments, KernelArgument, mapped, size, windowed
from ..epilogue.layout import Axis, Layout
from ..epilogue.lower import TileProgram, lower
from ..epilogue.schedule import Schedule
from ..kernel_spec import InfeasiblePlanError, KernelSpec, enforce, launch_of, scheduled
from ..plan import Plan
from ..problem import problem_arguments
from . import cutedsl
from .common.backends import by_backend
from .common.buffers import best_buffered
from .common.cost import epilogue_nanoseconds
from .common.feeds import Feed, dealt, feeds_of, powers, refuse_pretiled
from .common.product import Abilities, Product, product_of

_ABILITIES = Abilities(fp8_depth=32, mx=True, nvfp4=True)
_TILE_M = 128  # the lanes of tensor memory
_TENSOR_COLUMNS = 512
_SWIZZLE_BYTES = 128
_SPARE_BYTES = 2048  # barriers, the partitions' arguments, and alignment
_MOST_STAGES = 8
_FLOPS_PER_NS = 11000  # of one processor on 16-bit operands, roughly: it only ranks tiles
_LOADED_BYTES_PER_NS = 90


@dataclass(frozen=True)
class Facts:
    a: Feed
    b: Feed
    product: Product
    accumulators: int  # in tensor memory
    stage_bytes: int
    team_bytes: int

    @property
    def converts(self) -> bool:
        """Whether a warpgroup stands between TMA and the MMAs, to widen operands or to bring their scales."""
        return self.product.scaling in ("widened", "native")

    @staticmethod
    def converter_layout(rows: int, cols: int) -> Layout:
        """A thread takes a row, and so a single row of scales."""
        down = powers(1, rows)[:7]
        across = powers(1, cols)[::-1][: 7 - len(down)][::-1]
        layout = dealt((cols, rows), 128, down, across)
        return Layout(layout.cols, layout.rows)


def _roles(recipe: Recipe, target: Target, backend: Backend) -> list[list[Plan]]:
    return [list(_of_widths(recipe, target, backend, widths)) for widths in ((256, 128), (64, 128))]


def _shapes(recipe: Recipe, target: Target, backend: Backend) -> Iterator[Plan]:
    return _of_widths(recipe, target, backend, (256, 128, 64, 32))


def _of_widths(recipe: Recipe, target: Target, backend: Backend, widths: tuple[int, ...]) -> Iterator[Plan]:
    refuse_pretiled(recipe, target)
    product = product_of(recipe, target, _ABILITIES)
    # Eight warps finish a tile in half the time, but leave a converter too few registers.
    teams = (4, 8) if product.scaling in ("widened", "native") else (8, 4)
    for width in widths:
        for warps in teams:
            yield Plan(target, backend, _TILE_M, width, _depth(product), 0, warps, group_m=16)


def _depth(product: Product) -> int:
    return product.run if product.scaling == "promoted" else 8 * _SWIZZLE_BYTES // product.bits


def _fit(recipe: Recipe, shape: Plan) -> Plan:
    """Prefers slices of 64 columns."""
    parts = lower(recipe, shape.target).parts
    widths = sorted(powers(16, 2 * shape.tile_n // parts), key=lambda width: (width < 32, abs(width * parts - 64)))

    def deepest(width: int, buffers: int, prefetch: int) -> Plan:
        prefetch = min(prefetch, shape.tile_n // parts // width)
        plan = replace(shape, stages=2, subtile_n=width, buffers=buffers, prefetch=prefetch)
        facts, schedule = _decide(recipe, plan)
        room = shape.target.shared_bytes - _SPARE_BYTES - facts.team_bytes
        return replace(
            plan,
            stages=min(_MOST_STAGES, room // facts.stage_bytes),
            buffers=buffers * bool(schedule.staged_stores),
            prefetch=prefetch * bool(schedule.staged_reads),
        )

    return best_buffered(widths, deepest, "its tile has too few columns for each chunk of b")


def _kernel_spec(recipe: Recipe, plan: Plan) -> KernelSpec:
    facts, schedule = _decide(recipe, plan)
    feeds = [argument for feed in (facts.a, facts.b) for argument in (*_maps(feed), *feed.scales())]
    operands = (*feeds, size("m"), size("n"), size("k"), *problem_arguments(recipe))
    epilogue = EpilogueArguments(recipe, schedule, "gluon")
    launch = launch_of(
        [*operands, *epilogue.all],
        plan,
        pdl=True,
        cost=_cost(plan, facts, schedule),
        shared_bytes=_shared_bytes(plan, facts),
    )
    expected = {
        **dict.fromkeys((r"UTC\w*MMA", "UTMALDG", "LDTM"), True),
        "UTCCP": facts.product.scaling == "native",
        r"UTMALDG\S*GATHER4": recipe.gather,
        "UTMASTG": bool(schedule.staged_stores) and not recipe.scatter,
    }
    patterns = tuple(pattern for pattern, wanted in expected.items() if wanted)
    return KernelSpec(recipe, plan, schedule, "tcgen05", facts, operands, epilogue, launch, patterns)


def _maps(feed: Feed) -> list[KernelArgument]:
    ones = (1,) * feed.stacked
    rows = 1 if feed.gathered else feed.shape[0]
    block, box = (*ones, rows, feed.shape[1]), (*ones, rows, min(feed.row_bytes, _SWIZZLE_BYTES) // feed.item_bytes)
    make = windowed if feed.ranged else mapped
    return [make(view, feed.storage, feed.item_bytes, block, box, "gluon") for view in feed.views()]


def _decide(recipe: Recipe, plan: Plan) -> tuple[Facts, Schedule]:
    refuse_pretiled(recipe, plan.target)
    program, product = lower(recipe, plan.target), product_of(recipe, plan.target, _ABILITIES)
    _check(plan, program, product)
    product = replace(product, run=min(product.run, plan.tile_k))
    a, b = feeds_of(recipe, plan, product.a, product.b)
    if b.row_bytes < 32:
        raise InfeasiblePlanError("the rows of its tiles are too short to copy")
    schedule = _scheduled(program, plan.subtile_n, plan.warps, plan.prefetch > 0, plan.buffers > 0)
    stage = a.bytes + b.bytes + sum(2 * feed.parts * feed.rows * feed.depth for feed in (a, b) if feed.widened)
    native = product.scaling == "native"
    if native:
        stage += (_TILE_M + plan.tile_n) * plan.tile_k // product.run
    stores, reads = schedule.output_bytes, schedule.input_bytes
    team = stores * plan.buffers + reads * plan.prefetch + schedule.exchange_bytes
    accumulators = 1 if native and 2 * plan.tile_n == _TENSOR_COLUMNS else 2  # scales need columns too
    facts = Facts(a, b, product, accumulators, stage, team)
    if _shared_bytes(plan, facts) > plan.target.shared_bytes:
        raise InfeasiblePlanError(f"it needs {_shared_bytes(plan, facts)} bytes of shared memory")
    return facts, schedule


def _shared_bytes(plan: Plan, facts: Facts) -> int:
    return plan.stages * facts.stage_bytes + facts.team_bytes + _SPARE_BYTES


def _check(plan: Plan, program: TileProgram, product: Product) -> None:
    slice_columns = plan.subtile_n * program.parts
    plain = product.scaling == "none"
    rules = {
        "it is no Gluon plan": plan.backend == "gluon",
        f"its tile must be {_TILE_M} x (32, 64, 128 or 256) x {_depth(product)}": plan.tile_m == _TILE_M
        and plan.tile_n in (32, 64, 128, 256)
        and plan.tile_k == _depth(product),
        "it needs one team of 4 or 8 warps": plan.warps in (4, 8) and plan.consumers == 1,
        "it cannot swap operands, split K or use clusters": not (plan.swap_ab or plan.subtile_m or plan.split_k)
        and plan.cluster_m == plan.cluster_n == 1,
        f"it needs 2 to {_MOST_STAGES} stages, and a band of at least 1": 2 <= plan.stages <= _MOST_STAGES
        and plan.group_m > 0,
        "its slices do not divide its tile": plan.subtile_n in powers(16, 512) and slice_columns <= plan.tile_n,
        "it buffers more slices than a tile has": 0 <= plan.prefetch * slice_columns <= plan.tile_n
        and plan.buffers >= 0,
        "its sums do not fit in registers": plan.warps == 8 or (slice_columns <= 128 and product.scaling != "promoted"),
        "scaled MMAs need a tile of at least 128 columns": product.scaling != "native" or plan.tile_n >= 128,
        "scaled operands leave room for 256 columns only where a group needs them": plain
        or plan.tile_n < 256
        or program.granule(1) * program.parts == 256
        or program.parts == 16,
    }
    enforce(rules)


def _scheduled(program: TileProgram, subtile_n: int, warps: int, reads: bool, stores: bool) -> Schedule:
    # A thread reads one row of tensor memory. A second warpgroup takes the right half of each slice.
    rows = Axis.of(_TILE_M, {bit: 1 << bit for bit in range(7)})
    cols = Axis.of(subtile_n, {7: subtile_n // 2} if warps == 8 else {})
    return scheduled(program, Layout(rows, cols), 32, reads=reads, stores=stores)


def _cost(plan: Plan, facts: Facts, schedule: Schedule) -> Cost:
    loaded = facts.a.bytes + facts.b.bytes
    flops = plan.tile_m * plan.tile_n * plan.tile_k * facts.product.bits / 8
    epilogue = epilogue_nanoseconds(plan, schedule)
    step = max(flops / _FLOPS_PER_NS, loaded / _LOADED_BYTES_PER_NS)
    return Cost(launch=3000, step=round(step, 1), step_bytes=loaded, tile=round(0.1 * epilogue), drain=round(epilogue))


_GLUON = SimpleNamespace(roles=_roles, shapes=_shapes, fit=_fit, kernel_spec=_kernel_spec)
roles, shapes, fit, kernel_spec = by_backend(gluon=_GLUON, cutedsl=cutedsl.tcgen05)
