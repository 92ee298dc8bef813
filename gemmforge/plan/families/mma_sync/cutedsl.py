"""mma.sync in CuTeDSL: every warp copies with cp.async, loads fragments with ldmatrix, and multiplies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ....recipe.model import Recipe
from ....targets import Target
from ...epilogue.arguments import EpilogueArguments
from ...epilogue.layout import powers
from ...epilogue.lower import lower
from ...epilogue.schedule import Schedule
from ...kernel_spec import (
    FamilyParams,
    InfeasiblePlanError,
    KernelSpec,
    Planner,
    WarpRole,
    enforce,
    enforce_stages,
    schedule_of,
    single_consumer_rules,
)
from ...mainloop import Mainloop, mainloop_of
from ...mainloop.kinds import MmaChoice, choose_unconverted_mma, gluon_only
from ...plan import Plan
from ...scheduler import scheduler_of, with_stream_k_if_served
from ...shared_memory import SharedRegion, lay_out
from ..card_cost import fragment_cost
from ..fragments import TileShape
from .common import mma_pattern
from .ldmatrix import MMA_BYTES, MMA_ROWS, SwizzledOperand, WarpGrid

_MOST_ACCUMULATORS = 128  # registers of a thread
_MOST_STAGES = 8

_DEFAULT_TILES = (
    (TileShape(128, 256, 64, 8, 4), TileShape(128, 128, 128, 8, 3), TileShape(64, 256, 64, 8, 4)),
    (TileShape(64, 128, 128, 4, 3), TileShape(64, 64, 128, 4, 4), TileShape(32, 256, 64, 8, 4)),
    (TileShape(32, 64, 128, 4, 6), TileShape(32, 128, 128, 4, 4)),
)
_LONG_STEPS = TileShape(128, 256, 128, 8, 3)  # has half as many barriers
_ROOM_FOR_LONG_STEPS = 160 * 1024  # bytes of shared memory
_TUNING_TILES = (
    _LONG_STEPS,
    TileShape(256, 128, 64, 8, 4),
    TileShape(128, 128, 64, 4, 4),
    TileShape(16, 64, 256, 4, 4),
)


@dataclass(frozen=True)
class MmaSyncParams(FamilyParams):
    a: SwizzledOperand
    b: SwizzledOperand
    grid: WarpGrid
    instruction: str
    mmas: tuple[int, int, int]  # of one warp in one step: down, across and along K

    @property
    def stage_bytes(self) -> int:
        return self.a.footprint + self.b.footprint


class MmaSyncCuteDsl(Planner):
    alternatives = 4

    def default_shapes(self, recipe: Recipe, target: Target) -> list[list[Plan]]:
        """Stream-K's registers are worth less than the largest tile, so that is tried with and without it."""
        first = [_LONG_STEPS] * (target.shared_bytes >= _ROOM_FOR_LONG_STEPS)
        chains = ([*first, *_DEFAULT_TILES[0]], *_DEFAULT_TILES[1:])
        large, *smaller = ([_shape(recipe, target, tile) for tile in tiles] for tiles in chains)
        return [list(dict.fromkeys([_with_stream_k(recipe, large[0]), *large])), *smaller]

    def all_shapes(self, recipe: Recipe, target: Target) -> Iterator[Plan]:
        tiles = [*(tile for some in _DEFAULT_TILES for tile in some), *_TUNING_TILES]
        # Groups that are no power of two need a side of their own length.
        for side in (96, 160, 192, 224):
            sizes = ((128, side, 8), (64, side, 8), (side, 64, 4), (side, 128, 8))
            tiles += [TileShape(m, n, 64, warps, 4) for m, n, warps in sizes]
        shapes = [_shape(recipe, target, tile) for tile in tiles]
        return iter(dict.fromkeys([*shapes, *(_with_stream_k(recipe, shape) for shape in shapes)]))

    def fit(self, recipe: Recipe, shape: Plan) -> Plan:
        """Takes the best grid of warps, its narrowest subtile, and as many of the shape's stages as fit."""
        _check(recipe, shape)
        part_n = shape.tile_n // lower(recipe, shape.target).parts
        subtile_n, grid, schedule = _best_grid(recipe, shape, [n for n in range(16, part_n + 1, 16) if not part_n % n])
        stage_bytes = _params(mainloop_of(recipe, shape), shape, grid).stage_bytes
        room = (shape.target.shared_bytes - schedule.reduction_bytes) // stage_bytes
        return self.kernel_spec(recipe, replace(shape, subtile_n=subtile_n, stages=min(shape.stages, room))).plan

    def kernel_spec(self, recipe: Recipe, plan: Plan) -> KernelSpec[MmaSyncParams]:
        _check(recipe, plan)
        _, grid, schedule = _best_grid(recipe, plan, [plan.subtile_n])
        mainloop = mainloop_of(recipe, plan)
        params = _params(mainloop, plan, grid)
        regions = (
            SharedRegion("PIPELINE", plan.stages * params.stage_bytes, f"{plan.stages} stages, each a tile of a and b"),
            SharedRegion("REDUCTION_BUFFER", schedule.reduction_bytes, "each warp's partial results of a reduction"),
        )
        shared = sum(region.bytes for region in regions)
        enforce_stages(plan, _MOST_STAGES, shared)
        return KernelSpec(
            recipe=recipe,
            plan=plan,
            template="cutedsl/mma_sync/kernel.py.j2",
            scheduler=scheduler_of(recipe, plan, persistent=True),
            mainloop=mainloop,
            schedule=schedule,
            params=params,
            operands=(*mainloop.a.pointer_views(), *mainloop.b.pointer_views(), *mainloop.arguments),
            epilogue=EpilogueArguments(recipe, schedule, plan.backend),
            roles=(WarpRole("all", plan.warps, "load the operands, multiply, and run the epilogue"),),
            shared_bytes=shared,
            cost=fragment_cost(plan, mainloop, schedule, (grid.down, grid.across), persistent=True),
            instructions=(mma_pattern(_mma(recipe, plan.target)), "LDSM", "LDGSTS"),
            regions=lay_out(regions),
        )


def _mma(recipe: Recipe, target: Target) -> MmaChoice:
    mma = choose_unconverted_mma(recipe, target)
    if mma.bits == 8 and not (recipe.a_k_major and recipe.b_k_major):
        raise gluon_only(recipe, target, "layout", "8-bit operands in other layouts than nt")
    return mma


def _shape(recipe: Recipe, target: Target, tile: TileShape) -> Plan:
    return tile.plan(recipe, target, "cutedsl", 8 * tile.k_bytes // _mma(recipe, target).bits)


def _with_stream_k(recipe: Recipe, shape: Plan) -> Plan:
    return with_stream_k_if_served(recipe, replace(shape, stream_k=True))


def _check(recipe: Recipe, plan: Plan) -> None:
    program, mma = lower(recipe, plan.target), _mma(recipe, plan.target)
    promoted = mma.kind == "promoted"
    # A promoted step has a second accumulator. Only groups that need the largest tile are worth spilling that for.
    largest = program.granule(0) * program.granule(1) * program.parts > 128 * 128
    accumulators = plan.tile_m * plan.tile_n * (2 if promoted and not largest else 1)
    rules = {
        "its tile is larger than 256 x 256": max(plan.tile_m, plan.tile_n) <= 256,
        "a step must be 64, 128 or 256 bytes deep": plan.tile_k * mma.bits // 8 in (64, 128, 256),
        f"fp8 must be promoted every {mma.scale_k} elements of K": not promoted or plan.tile_k <= mma.scale_k,
        "its tile cannot be shared among the chunks of b": plan.tile_n % program.parts == 0,
        "its accumulator does not fit in registers": accumulators <= _MOST_ACCUMULATORS * 32 * plan.warps,
        "it has no TMA to stage inputs and outputs": plan.buffers == plan.prefetch == 0,
    }
    enforce(single_consumer_rules(recipe, plan, "use stream-K") | rules)


def _best_grid(recipe: Recipe, plan: Plan, widths: list[int]) -> tuple[int, WarpGrid, Schedule]:
    """With a subtile's width. The squarest warp tiles read the least shared memory; long runs store whole sectors."""
    program = lower(recipe, plan.target)
    grids = [WarpGrid(plan.warps // across, across, run) for across in powers(1, 2 * plan.warps) for run in (8, 4)]
    grids.sort(key=lambda grid: (plan.tile_m // grid.down + plan.tile_n // grid.across, -grid.run))
    problem = "its tile is no whole number of MMAs for each warp and subtile"
    for grid in (grid for grid in grids if plan.tile_m % (MMA_ROWS * grid.down) == 0):
        for width in widths:
            if width % (4 * grid.run * grid.across) == 0 and plan.tile_n // program.parts % width == 0:
                try:
                    return width, grid, schedule_of(program, grid.layout(plan.tile_m, width), 32)
                except InfeasiblePlanError as error:
                    problem = str(error)
    raise InfeasiblePlanError(problem)


def _params(mainloop: Mainloop, plan: Plan, grid: WarpGrid) -> MmaSyncParams:
    threads, mma_k = 32 * plan.warps, 8 * MMA_BYTES // mainloop.mma_bits
    a = SwizzledOperand(mainloop.a, threads, grid.row_strides)
    b = SwizzledOperand(mainloop.b, threads, grid.col_strides, a.footprint, grid.swapped_bits * mainloop.b.k_major)
    dtypes = (mainloop.accumulator, mainloop.a.dtype, mainloop.b.dtype, mainloop.accumulator)
    instruction = f"mma.sync.aligned.m16n8k{mma_k}.row.col.{'.'.join(dtype.name.replace('i', 's') for dtype in dtypes)}"
    mmas = (plan.tile_m // grid.down // MMA_ROWS, plan.tile_n // grid.across // 8, plan.tile_k // mma_k)
    return MmaSyncParams(a, b, grid, instruction, mmas)
