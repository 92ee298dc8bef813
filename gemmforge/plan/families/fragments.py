"""The Gluon planner for families whose warps all copy, load fragments into registers, and multiply them."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ...recipe.model import Recipe
from ...targets import Backend, Target
from ..arguments import KernelArgument
from ..epilogue.arguments import EpilogueArguments
from ..epilogue.layout import Layout, coalesced, powers, thread_layout
from ..epilogue.lower import lower
from ..epilogue.program import TileProgram
from ..epilogue.schedule import Schedule
from ..kernel_spec import (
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
from ..mainloop import Mainloop, mainloop_of
from ..mainloop.kinds import MmaChoice, choose_mma, refuse_pretiled
from ..mainloop.operands import OperandTile
from ..mainloop.scales import ScaleReader
from ..mainloop.tma import TmaLoad
from ..plan import Plan
from ..scheduler import WHOLE_STEP, has_whole_steps, scheduler_of, with_stream_k_if_served
from ..shared_memory import MBARRIER_BYTES
from .card_cost import fragment_cost
from .staged_scales import scale_copy_layout, with_staged_scales

_MMA_ROWS = 16
_WIDEST_TILE = 256
_LARGEST_SHARED_TILE = 64 * 128
_SHORTEST_ROW = 32  # bytes, of a tile
_MOST_RUNS_AHEAD = 4  # of K in a step, each with its own scales
_MOST_STAGES = 8
_USUAL_SUBTILE = 64
_RUN = 8  # adjacent columns that a thread holds in the epilogue: 16 bytes of a 16-bit output


@dataclass(frozen=True)
class TileShape:
    m: int
    n: int
    k_bytes: int  # in a step, of the type that the MMA takes
    warps: int
    stages: int

    def plan(self, recipe: Recipe, target: Target, backend: Backend, tile_k: int) -> Plan:
        """A larger tile seldom has registers to spare for stream-K's fixup."""
        stream_k = self.m * self.n <= _LARGEST_SHARED_TILE
        plan = Plan(target, backend, self.m, self.n, tile_k, self.stages, self.warps, buffers=0, prefetch=0)
        return with_stream_k_if_served(recipe, replace(plan, stream_k=stream_k))


@dataclass(frozen=True)
class MmaInstruction:
    pattern: str  # in machine code
    k: int
    k_width: int  # adjacent elements of K that a lane holds
    fragment_k: int  # elements of K that are loaded into registers at a time
    takes_scales: bool = False  # its call has scale arguments, which may be None


@dataclass(frozen=True)
class FragmentOperand:
    tile: OperandTile
    copy: Layout  # which thread copies what
    k_axis: int  # of its fragments: `a` is [M, K] and `b` is [K, N]
    fragment_k: int
    scales: ScaleReader | None
    mma_scales: bool  # the MMA takes those
    scale_copy: Layout | None  # which thread copies which of them, if they pass through the stages

    @property
    def side(self) -> str:
        return self.tile.side

    @property
    def fragment_shape(self) -> tuple[int, int]:
        return (self.tile.rows, self.fragment_k) if self.k_axis else (self.fragment_k, self.tile.rows)

    @property
    def scale_bytes(self) -> int:
        """In one stage."""
        return self.tile.parts * math.prod(self.scale_copy.shape) if self.scale_copy else 0

    @property
    def fragment_items(self) -> int:
        """Stored along K, for one fragment."""
        return self.fragment_k // self.tile.packing

    @property
    def transposed(self) -> bool:
        """Whether its fragments lie the other way round than its stages."""
        return self.tile.k_major != (self.k_axis == 1)

    @property
    def unpacked(self) -> bool:
        """Whether each stored byte becomes two elements of a fragment."""
        return self.tile.converted and self.tile.packing > 1


@dataclass(frozen=True)
class FragmentParams(FamilyParams):
    a: FragmentOperand
    b: FragmentOperand
    instruction: MmaInstruction
    warps: tuple[int, int]  # down and across the tile
    # Fragments are loaded one MMA ahead, across steps too. Bytes that live across a step would take a register each.
    prefetches_fragments: bool
    loads: tuple[TmaLoad, ...] = ()  # of both operands, if TMA brings them

    @property
    def operands(self) -> tuple[FragmentOperand, FragmentOperand]:
        return self.a, self.b

    @property
    def stages_scales(self) -> bool:
        return any(operand.scale_copy for operand in self.operands)

    @property
    def fetches_scales(self) -> bool:
        """Whether threads load some from global memory into registers."""
        return bool(self.a.scales or self.b.scales) and not self.stages_scales

    @property
    def scales_ahead(self) -> bool:
        """On mma.sync, a short tile has too few MMAs to hide those loads, and the registers to start them earlier."""
        runs = sum(tile.depth // tile.scales.block_k for tile in (self.a.tile, self.b.tile) if tile.scales)
        return self.fetches_scales and self.a.tile.rows == _MMA_ROWS and runs <= _MOST_RUNS_AHEAD


class FragmentPlanner(Planner):
    """One tile a CTA. A family gives its instructions, tiles and copies."""

    mma_n: ClassVar[int] = 16
    most_accumulators: ClassVar[int] = 128  # registers of a thread
    tuning_tiles: ClassVar[tuple[TileShape, ...]] = ()  # beside those that every family is tuned over

    @abstractmethod
    def template(self, target: Target, params: FragmentParams) -> str: ...

    @abstractmethod
    def tiles(self, target: Target) -> Sequence[Sequence[TileShape]]:
        """For each binary of an untuned recipe, in order of preference."""

    @abstractmethod
    def instruction(self, mma: MmaChoice, target: Target) -> MmaInstruction: ...

    @abstractmethod
    def copy_patterns(self, target: Target, params: FragmentParams, schedule: Schedule) -> list[str]: ...

    def check_recipe(self, recipe: Recipe, target: Target) -> None:
        refuse_pretiled(recipe, target)

    def copy_layout(self, tile: OperandTile, plan: Plan) -> Layout:
        return coalesced(tile.shape, plan.warps * plan.target.warp_size, tile.vector)

    def pipeline_bytes(self, tile: OperandTile, plan: Plan) -> int:
        return plan.stages * tile.bytes

    def tma_loads(self, mainloop: Mainloop, target: Target) -> tuple[TmaLoad, ...]:
        return ()

    def views(self, tile: OperandTile) -> list[KernelArgument]:
        return tile.pointer_views()

    def schedule(self, program: TileProgram, plan: Plan, params: FragmentParams) -> Schedule:
        """A lane of the MMA's layout holds too few columns for whole sectors, so subtiles get a row-major layout."""
        threads, shape = plan.warps * plan.target.warp_size, (plan.tile_m, plan.subtile_n)
        run = min(_RUN, shape[0] * shape[1] // threads)
        across = powers(run, shape[1])
        if any(store.tensor.transposed for store in program.stores):
            # Lanes go down the columns as far as the tile lets them.
            across = powers(run, run * max(2, threads // shape[0]))[: len(across)]
        return schedule_of(program, thread_layout(shape, threads, across, powers(1, shape[0])), plan.target.warp_size)

    def epilogue(self, recipe: Recipe, schedule: Schedule) -> EpilogueArguments:
        return EpilogueArguments(recipe, schedule, "gluon")

    def default_shapes(self, recipe: Recipe, target: Target) -> list[list[Plan]]:
        return [[self._shape(recipe, target, tile) for tile in tiles] for tiles in self.tiles(target)]

    def all_shapes(self, recipe: Recipe, target: Target) -> Iterator[Plan]:
        tiles = [tile for some in self.tiles(target) for tile in some] + [*self.tuning_tiles]
        tiles += [TileShape(64, 128, 128, 4, 3), TileShape(16, 64, 256, 4, 4), TileShape(16, 128, 128, 4, 4)]
        tiles += [replace(tile, k_bytes=2 * tile.k_bytes) for tile in tiles if tile.k_bytes < 256]
        tiles += [TileShape(m, _WIDEST_TILE, 64, warps, 2) for m, warps in ((64, 4), (128, 8))]
        return (self._shape(recipe, target, tile) for tile in dict.fromkeys(tiles))

    def _shape(self, recipe: Recipe, target: Target, tile: TileShape) -> Plan:
        self.check_recipe(recipe, target)
        mma = choose_mma(recipe, target, "gluon")
        depth = 8 * tile.k_bytes // mma.bits
        if tile.m == _MMA_ROWS and "b" in mma.converted:
            depth *= 2  # loads of weights are the limit, and these are narrower than the MMA's type
        if mma.kind == "promoted":
            depth = min(depth, 2 * mma.scale_k)  # a step's scales are all in registers at once
        depth = max(depth, 8 * _SHORTEST_ROW // min(recipe.a.dtype.bits, recipe.b.dtype.bits))
        if has_whole_steps(recipe):
            depth = min(depth, WHOLE_STEP)
        return tile.plan(recipe, target, "gluon", max(depth, self.instruction(mma, target).fragment_k))

    def fit(self, recipe: Recipe, shape: Plan) -> Plan:
        """Takes as many of the shape's stages as fit, and a subtile of about the usual width."""
        widths = powers(self.mma_n, 2 * shape.tile_n // lower(recipe, shape.target).parts)
        problem = InfeasiblePlanError("its tile has too few columns for each chunk of b")
        for stages in range(shape.stages, 1, -1):
            for width in sorted(widths, key=lambda width: (width < _USUAL_SUBTILE, abs(width - _USUAL_SUBTILE))):
                plan = replace(shape, stages=stages, subtile_n=width)
                try:
                    self._decide(recipe, plan)
                except InfeasiblePlanError as error:
                    problem = error
                else:
                    return plan
        raise problem

    def kernel_spec(self, recipe: Recipe, plan: Plan) -> KernelSpec[FragmentParams]:
        mainloop, params, schedule, shared = self._decide(recipe, plan)
        maps = [argument for load in params.loads for argument in load.arguments("gluon")]
        return KernelSpec(
            recipe=recipe,
            plan=plan,
            template=self.template(plan.target, params),
            scheduler=scheduler_of(recipe, plan, persistent=False),
            mainloop=mainloop,
            schedule=schedule,
            params=params,
            operands=(*(maps or [*self.views(mainloop.a), *self.views(mainloop.b)]), *mainloop.arguments),
            epilogue=self.epilogue(recipe, schedule),
            roles=(WarpRole("all", plan.warps, "load the operands, multiply, and run the epilogue"),),
            shared_bytes=shared,
            cost=fragment_cost(plan, mainloop, schedule, params.warps, persistent=False),
            instructions=(params.instruction.pattern, *self.copy_patterns(plan.target, params, schedule)),
        )

    def _decide(self, recipe: Recipe, plan: Plan) -> tuple[Mainloop, FragmentParams, Schedule, int]:
        self.check_recipe(recipe, plan.target)
        program, mma = lower(recipe, plan.target), choose_mma(recipe, plan.target, "gluon")
        instruction = self.instruction(mma, plan.target)
        self._check(recipe, plan, program, mma, instruction)
        mainloop = with_staged_scales(mainloop_of(recipe, plan))
        shortest = min(tile.row_bytes for tile in mainloop.operands)
        enforce({"the rows of its tiles are too short to copy": shortest >= _SHORTEST_ROW})

        def operand(tile: OperandTile, k_axis: int) -> FragmentOperand:
            scales = ScaleReader(tile.scales, tile.rows, 1 - k_axis) if tile.scales else None
            mma_scales = scales is not None and mainloop.kind == "block_scaled"
            copy, scale_copy = self.copy_layout(tile, plan), scale_copy_layout(tile, plan)
            return FragmentOperand(tile, copy, k_axis, instruction.fragment_k, scales, mma_scales, scale_copy)

        a, b, loads = operand(mainloop.a, 1), operand(mainloop.b, 0), self.tma_loads(mainloop, plan.target)
        params = FragmentParams(a, b, instruction, self._warps(plan), mainloop.b.item_bytes > 1, loads)
        shared = sum(self.pipeline_bytes(tile, plan) for tile in mainloop.operands)
        shared += plan.stages * (a.scale_bytes + b.scale_bytes + MBARRIER_BYTES * bool(loads))
        enforce_stages(plan, _MOST_STAGES, shared)
        return mainloop, params, self.schedule(program, plan, params), shared

    def _check(
        self, recipe: Recipe, plan: Plan, program: TileProgram, mma: MmaChoice, instruction: MmaInstruction
    ) -> None:
        sides = (plan.tile_m, plan.tile_n, plan.tile_k, plan.subtile_n)
        # A second accumulator, or fragments that are being dequantised, take about as many registers again.
        accumulators = plan.tile_m * plan.tile_n * (1 if mma.kind in ("direct", "block_scaled") else 2)
        fits = accumulators <= self.most_accumulators * plan.warps * plan.target.warp_size
        # Only a group that needs the widest tile is worth spilling for.
        needs_widest = program.parts * max(program.granule(1), self.mma_n * 2) >= _WIDEST_TILE
        rules = {
            "Gluon's tiles are powers of two": all(side.bit_count() == 1 for side in sides),
            "its tile is no whole number of MMAs": plan.tile_m >= _MMA_ROWS and plan.tile_k >= instruction.fragment_k,
            "its tile is larger than 256 x 256 x 512": max(plan.tile_m, plan.tile_n, plan.tile_k // 2) <= _WIDEST_TILE,
            "its subtiles do not divide its tile": plan.subtile_n * program.parts <= plan.tile_n,
            "its accumulator does not fit in registers": fits
            or (needs_widest and plan.tile_m * plan.tile_n <= 128 * _WIDEST_TILE),
        }
        enforce(single_consumer_rules(recipe, plan, "use stream-K") | rules)

    def _warps(self, plan: Plan) -> tuple[int, int]:
        """The squarest warp tiles, which read the least shared memory. Every warp has columns in every subtile."""
        grids = [(plan.warps // across, across) for across in powers(1, 2 * plan.warps)]
        grids = [(m, n) for m, n in grids if m * _MMA_ROWS <= plan.tile_m and n * self.mma_n <= plan.subtile_n]
        if not grids:
            raise InfeasiblePlanError("its subtiles are too small to give each warp an MMA")
        return min(grids, key=lambda grid: plan.tile_m // grid[0] + plan.tile_n // grid[1])
