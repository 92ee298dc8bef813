"""tcgen05 in Gluon."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ....recipe.model import Recipe
from ....targets import Target
from ...epilogue.arguments import EpilogueArguments
from ...epilogue.layout import Layout, powers, thread_layout
from ...epilogue.lower import lower
from ...epilogue.program import TileProgram
from ...epilogue.schedule import Schedule
from ...kernel_spec import KernelSpec, Planner, WarpRole, enforce, enforce_stages, single_consumer_rules
from ...mainloop import Mainloop, mainloop_of
from ...mainloop.kinds import MmaChoice, choose_mma, refuse_pretiled
from ...mainloop.operands import OperandTile
from ...mainloop.scales import ScaleReader
from ...mainloop.tma import converted_tiles, gluon_load, pipeline_barriers, producer_warps
from ...plan import Plan
from ...scheduler import scheduler_of
from ...shared_memory import Barriers, SharedTiles, epilogue_regions
from . import common

_TMEM_COLUMNS = 512
_SPARE_BYTES = 2048  # barriers, the partitions' arguments, and alignment
# The mainloops in which a converter warpgroup prepares each stage for the MMAs, and that warpgroup's registers.
_CONVERTER_REGISTERS = {"dequantised_in_shared": 152, "block_scaled": 104}


@dataclass(frozen=True)
class ConverterOperand:
    """Which of the converter's threads holds what of one operand's stage."""

    tile: OperandTile
    values: Layout  # of what it writes: one part's elements, or all parts' scales
    stored: Layout  # of one part's items


@dataclass(frozen=True)
class GluonTcgen05Params(common.Tcgen05Params):
    converter: tuple[ConverterOperand, ...]  # empty if there is none
    scale_readers: tuple[ScaleReader, ...]  # of the converter that dequantises, or of the warps that promote
    scale_storage: str  # of a block-scaled MMA's scales
    unit_scale: float  # what stands for 1 in that format


class Tcgen05Gluon(Planner):
    def default_shapes(self, recipe: Recipe, target: Target) -> list[list[Plan]]:
        return [list(_shapes(recipe, target, widths)) for widths in ((256, 128), (64, 128))]

    def all_shapes(self, recipe: Recipe, target: Target) -> Iterator[Plan]:
        return _shapes(recipe, target, (256, 128, 64, 32))

    def fit(self, recipe: Recipe, shape: Plan) -> Plan:
        """Prefers subtiles of 64 columns."""
        parts = lower(recipe, shape.target).parts
        part_n = shape.tile_n // parts
        widths = sorted(powers(16, 2 * part_n), key=lambda width: (width < 32, abs(width * parts - 64)))
        problem = "its tile has too few columns for each chunk of b"
        return common.best_buffered(shape, part_n, widths, partial(_deepen, recipe), problem)

    def kernel_spec(self, recipe: Recipe, plan: Plan) -> KernelSpec[GluonTcgen05Params]:
        mainloop, schedule = _decide(recipe, plan)
        shared = plan.stages * _stage_bytes(mainloop) + _other_bytes(plan, schedule)
        enforce_stages(plan, common.MOST_STAGES, shared)
        params = _params(plan, mainloop)
        a, b = params.a, params.b
        roles = [
            WarpRole("epilogue", plan.warps, "read accumulators from tensor memory, and run the epilogue"),
            WarpRole("mma", 1, "issue the MMAs", 80),
            WarpRole("producer", producer_warps(a), "load the operands", 88 if recipe.gather else 80),
        ]
        barriers = [*pipeline_barriers(a, plan.stages, 1), *common.accumulator_barriers(params.accumulators, 1)]
        tiles = [a.shared_tiles(plan.stages), b.shared_tiles(plan.stages)]
        tiles += [converted_tiles(operand, plan.stages) for operand in mainloop.converted]
        if params.converter:
            roles.append(
                WarpRole("converter", 4, "prepare each stage for the MMAs", _CONVERTER_REGISTERS[mainloop.kind])
            )
            barriers.append(Barriers("converted", plan.stages, 1, "the converter has prepared a stage"))
        if mainloop.kind == "block_scaled":
            for each in params.converter:
                name, shape = f"{each.tile.side}_scales", (plan.stages, *each.values.shape)
                tiles.append(SharedTiles(name, params.scale_storage, shape, 8, None, "on their way to tensor memory"))
        optional = {
            "UTCCP": mainloop.kind == "block_scaled",
            r"UTMALDG\S*GATHER4": recipe.gather,
            "UTMASTG": bool(schedule.tma_outputs),
        }
        return KernelSpec(
            recipe=recipe,
            plan=plan,
            template="gluon/tcgen05/kernel.py.j2",
            scheduler=scheduler_of(recipe, plan, persistent=True),
            mainloop=mainloop,
            schedule=schedule,
            params=params,
            operands=(*a.arguments("gluon"), *b.arguments("gluon"), *mainloop.arguments),
            epilogue=EpilogueArguments(recipe, schedule, "gluon"),
            roles=tuple(roles),
            shared_bytes=shared,
            cost=common.cost_of(plan, mainloop, schedule),
            instructions=(*common.INSTRUCTIONS, *(pattern for pattern, planned in optional.items() if planned)),
            pdl=True,
            barriers=tuple(barriers),
            tiles=tuple(tiles),
        )


def _params(plan: Plan, mainloop: Mainloop) -> GluonTcgen05Params:
    block_scaled = mainloop.kind == "block_scaled"

    def converted(tile: OperandTile) -> ConverterOperand:
        values = (tile.all_rows, mainloop.scales_per_step) if block_scaled else (tile.rows, tile.depth)
        return ConverterOperand(tile, _row_per_thread(*values), _row_per_thread(tile.rows, tile.depth // tile.packing))

    def reader(tile: OperandTile) -> ScaleReader:
        assert tile.scales
        by_subtile = mainloop.kind == "promoted" and tile.side == "b"
        return ScaleReader(tile.scales, plan.subtile_n, 1) if by_subtile else ScaleReader(tile.scales, tile.rows, 0)

    nvfp4 = block_scaled and mainloop.scale_k == 16
    return GluonTcgen05Params(
        gluon_load(mainloop.a, "tma_gather"),
        gluon_load(mainloop.b, "tma_gather"),
        accumulators=1 if block_scaled and 2 * plan.tile_n == _TMEM_COLUMNS else 2,  # scales need columns too
        converter=tuple(map(converted, mainloop.operands if block_scaled else mainloop.converted)),
        scale_readers=tuple(reader(tile) for tile in mainloop.operands if tile.scales and not block_scaled),
        scale_storage="e4m3" if nvfp4 else "u8",
        unit_scale=1.0 if nvfp4 else 127,
    )


def _row_per_thread(rows: int, cols: int) -> Layout:
    """Then a thread needs a single row of scales. Threads that are left over take the highest bits of the column."""
    down = powers(1, rows)[:7]
    across = powers(1, cols)[::-1][: 7 - len(down)][::-1]
    layout = thread_layout((cols, rows), 128, down, across)
    return Layout(layout.cols, layout.rows)


def _shapes(recipe: Recipe, target: Target, widths: tuple[int, ...]) -> Iterator[Plan]:
    refuse_pretiled(recipe, target)
    mma = choose_mma(recipe, target, "gluon")
    for width in widths:
        # Eight warps finish a tile in half the time, but leave a converter too few registers.
        for warps in (4, 8) if mma.kind in _CONVERTER_REGISTERS else (8, 4):
            yield Plan(target, "gluon", common.TMEM_LANES, width, _tile_k(mma), 0, warps, group_m=common.GROUP_M)


def _tile_k(mma: MmaChoice) -> int:
    return mma.scale_k if mma.kind == "promoted" else 8 * common.STEP_BYTES // mma.bits


def _deepen(recipe: Recipe, plan: Plan) -> Plan:
    mainloop, schedule = _decide(recipe, plan)
    return common.with_most_stages(plan, schedule, _stage_bytes(mainloop), _other_bytes(plan, schedule))


def _stage_bytes(mainloop: Mainloop) -> int:
    rows = mainloop.a.all_rows + mainloop.b.all_rows
    scales = rows * mainloop.scales_per_step if mainloop.kind == "block_scaled" else 0
    return mainloop.stage_bytes + mainloop.a.converted_bytes + mainloop.b.converted_bytes + scales


def _other_bytes(plan: Plan, schedule: Schedule) -> int:
    return sum(region.bytes for region in epilogue_regions(plan, schedule, schedule.reduction_bytes)) + _SPARE_BYTES


def _decide(recipe: Recipe, plan: Plan) -> tuple[Mainloop, Schedule]:
    refuse_pretiled(recipe, plan.target)
    program = lower(recipe, plan.target)
    _check(plan, program, choose_mma(recipe, plan.target, "gluon"))
    mainloop = mainloop_of(recipe, plan)
    enforce({"the rows of its tiles are too short to copy": mainloop.b.row_bytes >= 32})
    return mainloop, common.epilogue_schedule(program, plan)


def _check(plan: Plan, program: TileProgram, mma: MmaChoice) -> None:
    rows, depth, columns = common.TMEM_LANES, _tile_k(mma), plan.subtile_n * program.parts
    needs_widest = program.granule(1) * program.parts == 256 or program.parts == 16
    rules = {
        f"its tile must be {rows} x (32, 64, 128 or 256) x {depth}": (plan.tile_m, plan.tile_k) == (rows, depth)
        and plan.tile_n in (32, 64, 128, 256),
        "its subtiles do not divide its tile": plan.subtile_n in powers(16, 512) and columns <= plan.tile_n,
        "it prefetches more subtiles than a tile has": plan.prefetch * columns <= plan.tile_n,
        "its accumulator does not fit in registers": plan.warps == 8 or (columns <= 128 and mma.kind != "promoted"),
        "block-scaled MMAs need a tile of at least 128 columns": mma.kind != "block_scaled" or plan.tile_n >= 128,
        "scaled operands leave room for 256 columns only where a group needs them": mma.kind == "direct"
        or plan.tile_n < 256
        or needs_widest,
    }
    enforce(single_consumer_rules(plan) | rules)
