"""mma.sync in CuTeDSL: every warp copies with cp.async, loads fragments with ldmatrix, and multiplies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ....recipe.model import Recipe
from ....runtime.launch import Cost
from ....targets import Backend, Target
from ...arguments import EpilogueArguments, size
from ...epilogue.layout import Axis, Layout
from ...epilogue.lower import lower
from ...epilogue.schedule import Schedule
from ...kernel_spec import InfeasiblePlanError, KernelSpec, launch_of, scheduled
from ...plan import Plan
from ...problem import problem_arguments
from ..common.cost import epilogue_nanoseconds
from ..common.feeds import feeds_of, powers
from ..common.fragments import Tile
from ..common.product import Abilities, Product
from .rings import MMA_BYTES, MMA_ROWS, Ring, warp_strides
from .rules import check, plain_product, refusal

_ABILITIES = Abilities(fp8_depth=32, rough_fp8_sums=True)
_MOST_SUMS = 128  # registers of a thread
_MOST_STAGES = 8
# Of one processor, roughly: they only rank tiles.
_FLOPS_PER_NS = 2500
_LOADED_BYTES_PER_NS = 60


# Deeper steps leave the widest tile too few registers to keep its addresses.
_ROLES = (
    (Tile(128, 256, 64, 8, 4), Tile(128, 128, 128, 8, 3), Tile(64, 256, 64, 8, 4)),
    (Tile(64, 64, 128, 4, 4), Tile(32, 128, 128, 4, 4), Tile(32, 256, 64, 8, 4)),
)
_OTHERS = (
    *(Tile(128, 256, 128, 8, 3), Tile(256, 128, 64, 8, 4), Tile(64, 128, 128, 4, 3)),
    *(Tile(128, 128, 64, 4, 4), Tile(32, 64, 128, 4, 6), Tile(16, 64, 256, 4, 4)),
)


class Grid(NamedTuple):
    """Warps take turns down and across a tile, so that each has a share of every slice."""

    down: int
    across: int
    run: int  # adjacent columns that a thread holds in the epilogue

    @property
    def row_strides(self) -> dict[int, int]:
        return warp_strides(self.down, MMA_ROWS, skipped=self.across)

    @property
    def col_strides(self) -> dict[int, int]:
        return warp_strides(self.across, 4 * self.run)

    @property
    def trades(self) -> int:
        """A lane's pairs of columns come from four MMAs. This many of its bits change places with their number's."""
        return self.run.bit_length() - 2

    def layout(self, rows: int, cols: int) -> Layout:
        lanes = {bit: (8 if bit < self.trades else 2) << bit for bit in (0, 1)}
        return Layout(Axis.of(rows, {2: 1, 3: 2, 4: 4} | self.row_strides), Axis.of(cols, lanes | self.col_strides))


@dataclass(frozen=True)
class Facts:
    a: Ring
    b: Ring
    grid: Grid
    product: Product

    @property
    def stage_bytes(self) -> int:
        return self.a.footprint + self.b.footprint

    @property
    def instruction(self) -> str:
        a, b = (dtype.name.replace("i8", "s8") for dtype in (self.product.a, self.product.b))
        sums = "s32" if a == "s8" else "f32"
        return f"mma.sync.aligned.m16n8k{8 * MMA_BYTES // self.product.bits}.row.col.{sums}.{a}.{b}.{sums}"


def roles(recipe: Recipe, target: Target, backend: Backend) -> list[list[Plan]]:
    return [[_shape(recipe, target, tile) for tile in role] for role in _ROLES]


def shapes(recipe: Recipe, target: Target, backend: Backend) -> Iterator[Plan]:
    tiles = [*(tile for role in _ROLES for tile in role), *_OTHERS]
    # Groups that are no power of two need a side of their own length.
    for side in (96, 160, 192, 224):
        tiles += [
            Tile(128, side, 64, 8, 4),
            Tile(64, side, 64, 8, 4),
            Tile(side, 64, 64, 4, 4),
            Tile(side, 128, 64, 8, 4),
        ]
    return (_shape(recipe, target, tile) for tile in tiles)


def _shape(recipe: Recipe, target: Target, tile: Tile) -> Plan:
    depth = 8 * tile.row_bytes // _product(recipe, target).bits
    return Plan(target, "cutedsl", tile.m, tile.n, depth, tile.stages, tile.warps, buffers=0, prefetch=0)


def _product(recipe: Recipe, target: Target) -> Product:
    product = plain_product(recipe, target, _ABILITIES)
    if product.bits == 8 and not (recipe.a_k_major and recipe.b_k_major):
        raise refusal(recipe, target, "layout", "8-bit operands in other layouts than nt")
    return product


def fit(recipe: Recipe, shape: Plan) -> Plan:
    """Takes the best grid of warps, its narrowest slice, and as many of the shape's stages as there is room for."""
    _check(recipe, shape)
    part_n = shape.tile_n // lower(recipe, shape.target).parts
    subtile_n, grid, schedule = _deal(
        recipe, shape, [width for width in range(16, part_n + 1, 16) if not part_n % width]
    )
    facts = _facts(recipe, shape, grid)
    plan = replace(shape, subtile_n=subtile_n, stages=min(shape.stages, shape.target.shared_bytes // facts.stage_bytes))
    _shared_bytes(plan, facts, schedule)
    return plan


def kernel_spec(recipe: Recipe, plan: Plan) -> KernelSpec:
    _check(recipe, plan)
    _, grid, schedule = _deal(recipe, plan, [plan.subtile_n])
    facts = _facts(recipe, plan, grid)
    shared = _shared_bytes(plan, facts, schedule)
    operands = (*facts.a.feed.pointers(), *facts.b.feed.pointers(), size("m"), size("n"), size("k"))
    operands += problem_arguments(recipe)
    epilogue = EpilogueArguments(recipe, schedule, plan.backend)
    launch = launch_of(
        [*operands, *epilogue.all],
        plan,
        persistent=False,
        cost=_cost(plan, facts, schedule, shared),
        threads=32 * plan.warps,
        shared_bytes=shared,
    )
    # Hopper, where these kernels run as proxies, multiplies fp8 as f16.
    mma = "HMMA" if facts.product.bits == 16 else "IMMA" if facts.product.a.kind == "int" else "[HQ]MMA"
    return KernelSpec(recipe, plan, schedule, "mma_sync", facts, operands, epilogue, launch, (mma, "LDSM", "LDGSTS"))


def _check(recipe: Recipe, plan: Plan) -> None:
    program, product = lower(recipe, plan.target), _product(recipe, plan.target)
    row_bytes, promoted = plan.tile_k * product.bits // 8, product.scaling == "promoted"
    # A promoted step has sums of its own. Only groups that need the largest tile are worth spilling those for.
    largest = program.granule(0) * program.granule(1) * program.parts > 128 * 128
    sums = plan.tile_m * plan.tile_n * (2 if promoted and not largest else 1)
    rules = {
        "it needs 4 or 8 warps": plan.warps in (4, 8),
        "a step must be 64, 128 or 256 bytes deep": row_bytes in (64, 128, 256),
        f"fp8 sums must be promoted every {product.run} elements": not promoted or plan.tile_k <= product.run,
        "its tile cannot be shared among the chunks of b": plan.tile_n % program.parts == 0,
        "its sums do not fit in registers": sums <= _MOST_SUMS * 32 * plan.warps,
        "it has no copy engine to stage inputs and outputs": plan.buffers == plan.prefetch == 0,
    }
    check(plan, rules)


def _deal(recipe: Recipe, plan: Plan, widths: list[int]) -> tuple[int, Grid, Schedule]:
    """The squarest shares read the least shared memory, and the longest runs store whole sectors."""
    program = lower(recipe, plan.target)
    grids = [Grid(plan.warps // across, across, run) for across in powers(1, 2 * plan.warps) for run in (8, 4)]
    grids.sort(key=lambda grid: (plan.tile_m // grid.down + plan.tile_n // grid.across, -grid.run))
    problem = "its tile is no whole number of MMAs for each warp and slice"
    for grid in (grid for grid in grids if plan.tile_m % (MMA_ROWS * grid.down) == 0):
        for width in widths:
            if width % (4 * grid.run * grid.across) == 0 and plan.tile_n // program.parts % width == 0:
                try:
                    return width, grid, scheduled(program, grid.layout(plan.tile_m, width), 32)
                except InfeasiblePlanError as error:
                    problem = str(error)
    raise InfeasiblePlanError(problem)


def _facts(recipe: Recipe, plan: Plan, grid: Grid) -> Facts:
    product = _product(recipe, plan.target)
    a, b = feeds_of(recipe, plan, product.a, product.b)
    threads = 32 * plan.warps
    rings = Ring(a, threads, grid.row_strides), Ring(b, threads, grid.col_strides, grid.trades if b.k_major else 0)
    return Facts(*rings, grid, product)


def _shared_bytes(plan: Plan, facts: Facts, schedule: Schedule) -> int:
    """The epilogue's exchange takes the place of the ring."""
    shared = max(plan.stages * facts.stage_bytes, schedule.exchange_bytes)
    if not 2 <= plan.stages <= _MOST_STAGES or shared > plan.target.shared_bytes:
        raise InfeasiblePlanError(
            f"it needs 2 to {_MOST_STAGES} stages within {plan.target.shared_bytes} bytes, not {shared}"
        )
    return shared


def _cost(plan: Plan, facts: Facts, schedule: Schedule, shared: int) -> Cost:
    loaded = facts.a.feed.bytes + facts.b.feed.bytes
    flops = plan.tile_m * plan.tile_n * plan.tile_k * facts.product.bits / 8
    neighbours = 1 if plan.warps == 8 else min(plan.target.shared_bytes // shared, 2)
    step = max(flops / _FLOPS_PER_NS, loaded / _LOADED_BYTES_PER_NS) + 0.1 * loaded / _LOADED_BYTES_PER_NS
    tile = round(epilogue_nanoseconds(plan, schedule) + 800)
    return Cost(launch=3000, step=round(step, 1), step_bytes=loaded, tile=tile, ctas_per_sm=neighbours)
