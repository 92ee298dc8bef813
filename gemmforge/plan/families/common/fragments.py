"""Kernels whose warps all copy, then load fragments into registers and multiply them: one tile to a block."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ....dtypes import F16, F32, Dtype
from ....recipe.model import Recipe
from ....runtime.launch import Cost
from ....targets import Backend, Target
from ...arguments import EpilogueArguments, KernelArgument, size
from ...epilogue.layout import Layout
from ...epilogue.lower import TileProgram, lower
from ...epilogue.schedule import Schedule
from ...kernel_spec import InfeasiblePlanError, KernelSpec, enforce, launch_of, scheduled
from ...plan import Plan
from ...problem import problem_arguments
from .cost import epilogue_nanoseconds
from .feeds import Feed, coalesced, dealt, feeds_of, powers
from .product import Abilities, Product, product_of

_MMA_ROWS = 16
_WIDEST_TILE = 256
_USUAL_SLICE = 64
_RUN = 8  # columns that a thread holds in the epilogue: 16 bytes of a 16-bit output
_LOADED_BYTES_PER_NS = 60  # into one processor


@dataclass(frozen=True)
class Tile:
    m: int
    n: int
    row_bytes: int  # of K in a step, in the type that the instruction takes
    warps: int
    stages: int


@dataclass(frozen=True)
class Instruction:
    pattern: str  # in machine code
    depth: int  # elements of K
    k_width: int  # adjacent elements of K that a lane holds
    fragment: int  # elements of K that are loaded into registers at a time


@dataclass(frozen=True)
class Facts:
    a: Feed
    b: Feed
    product: Product
    instruction: Instruction
    warps: tuple[int, int]  # down and across the tile
    sums: Dtype
    copies: dict[str, Layout]  # for each side, which thread copies what


class FragmentFamily(ABC):
    """A `kernel_spec.Family`, given a family's instructions, tiles and copies."""

    skeleton: ClassVar[str]
    abilities: ClassVar[Abilities]
    mma_columns: ClassVar[int] = 16
    most_sums: ClassVar[int] = 128  # registers of a thread
    f16_sums: ClassVar[bool] = False
    tuning_tiles: ClassVar[tuple[Tile, ...]] = ()  # beside those that every family is tuned over
    flops_per_ns: ClassVar[int]  # of one processor on 16-bit operands, roughly: it only ranks tiles

    @abstractmethod
    def tiles(self, target: Target) -> Sequence[Sequence[Tile]]:
        """For each binary of an untuned recipe, in order of preference."""

    @abstractmethod
    def instruction(self, product: Product, target: Target) -> Instruction: ...

    @abstractmethod
    def copy_patterns(self, target: Target, schedule: Schedule) -> list[str]: ...

    def check_recipe(self, recipe: Recipe, target: Target) -> None:  # noqa: B027
        """Raises Unsupported for what this family alone cannot serve."""

    def copy_layout(self, feed: Feed, plan: Plan) -> Layout:
        return coalesced(feed.shape, plan.warps * plan.target.warp_size, feed.vector)

    def ring_bytes(self, feed: Feed, plan: Plan) -> int:
        return plan.stages * feed.bytes

    def views(self, feed: Feed) -> list[KernelArgument]:
        return feed.pointers()

    def schedule(self, program: TileProgram, plan: Plan, facts: Facts) -> Schedule:
        """A fragment's lanes hold too few columns for whole sectors, so slices are first dealt out again by rows."""
        threads, shape = plan.warps * plan.target.warp_size, (plan.tile_m, plan.subtile_n)
        run = min(_RUN, shape[0] * shape[1] // threads)
        across = powers(run, shape[1])
        if any(store.tensor.transposed for store in program.stores):
            # Lanes go down the columns as far as the tile lets them.
            across = powers(run, run * max(2, threads // shape[0]))[: len(across)]
        return scheduled(program, dealt(shape, threads, across, powers(1, shape[0])), plan.target.warp_size)

    def epilogue(self, recipe: Recipe, schedule: Schedule) -> EpilogueArguments:
        return EpilogueArguments(recipe, schedule, "gluon")

    def roles(self, recipe: Recipe, target: Target, backend: Backend) -> list[list[Plan]]:
        return [[self._shape(recipe, target, backend, tile) for tile in role] for role in self.tiles(target)]

    def shapes(self, recipe: Recipe, target: Target, backend: Backend) -> Iterator[Plan]:
        tiles = [tile for role in self.tiles(target) for tile in role]
        tiles += [*self.tuning_tiles, Tile(64, 128, 128, 4, 3), Tile(16, 64, 256, 4, 4), Tile(16, 128, 128, 4, 4)]
        tiles += [replace(tile, row_bytes=2 * tile.row_bytes) for tile in tiles if tile.row_bytes < 256]
        tiles += [Tile(m, _WIDEST_TILE, 64, warps, 2) for m, warps in ((64, 4), (128, 8))]
        return (self._shape(recipe, target, backend, tile) for tile in dict.fromkeys(tiles))

    def _shape(self, recipe: Recipe, target: Target, backend: Backend, tile: Tile) -> Plan:
        self.check_recipe(recipe, target)
        product = product_of(recipe, target, self.abilities)
        depth = 8 * tile.row_bytes // product.bits
        if product.scaling == "promoted":
            depth = min(depth, 2 * product.run)  # a step's scales are all in registers at once
        depth = max(depth, self.instruction(product, target).fragment)
        return Plan(target, backend, tile.m, tile.n, depth, tile.stages, tile.warps, buffers=0, prefetch=0)

    def fit(self, recipe: Recipe, shape: Plan) -> Plan:
        """Takes the deepest ring that fits, up to the shape's own, and a slice of about the usual width."""
        widths = powers(self.mma_columns, 2 * shape.tile_n // lower(recipe, shape.target).parts)
        problem = InfeasiblePlanError("its tile has too few columns for each chunk of b")
        for stages in range(shape.stages, 1, -1):
            for width in sorted(widths, key=lambda width: (width < _USUAL_SLICE, abs(width - _USUAL_SLICE))):
                plan = replace(shape, stages=stages, subtile_n=width)
                try:
                    self._decide(recipe, plan)
                except InfeasiblePlanError as error:
                    problem = error
                else:
                    return plan
        raise problem

    def kernel_spec(self, recipe: Recipe, plan: Plan) -> KernelSpec:
        facts, schedule, shared = self._decide(recipe, plan)
        feeds = [argument for feed in (facts.a, facts.b) for argument in (*self.views(feed), *feed.scales())]
        operands = (*feeds, size("m"), size("n"), size("k"), *problem_arguments(recipe))
        epilogue = self.epilogue(recipe, schedule)
        launch = launch_of(
            [*operands, *epilogue.all],
            plan,
            persistent=False,
            cost=self._cost(plan, facts, schedule, shared),
            threads=plan.warps * plan.target.warp_size,
            shared_bytes=shared,
        )
        patterns = (facts.instruction.pattern, *self.copy_patterns(plan.target, schedule))
        return KernelSpec(recipe, plan, schedule, self.skeleton, facts, operands, epilogue, launch, patterns)

    def _decide(self, recipe: Recipe, plan: Plan) -> tuple[Facts, Schedule, int]:
        self.check_recipe(recipe, plan.target)
        program, product = lower(recipe, plan.target), product_of(recipe, plan.target, self.abilities)
        product = replace(product, run=min(product.run, plan.tile_k))
        instruction = self.instruction(product, plan.target)
        self._check(plan, program, product, instruction)
        a, b = feeds_of(recipe, plan, product.a, product.b)
        if min(a.row_bytes, b.row_bytes) < 32:
            raise InfeasiblePlanError("the rows of its tiles are too short to copy")
        sums = F32 if recipe.acc is F16 and not self.f16_sums else recipe.acc
        copies = {feed.side: self.copy_layout(feed, plan) for feed in (a, b)}
        facts = Facts(a, b, product, instruction, self._warps(plan), sums, copies)
        shared = self.ring_bytes(a, plan) + self.ring_bytes(b, plan)
        if shared > plan.target.shared_bytes:
            raise InfeasiblePlanError(f"its stages need {shared} bytes of shared memory")
        return facts, self.schedule(program, plan, facts), shared

    def _check(self, plan: Plan, program: TileProgram, product: Product, instruction: Instruction) -> None:
        sides = (plan.tile_m, plan.tile_n, plan.tile_k, plan.subtile_n)
        # Partial sums, or fragments on their way to being widened, take about as many registers again.
        sums = plan.tile_m * plan.tile_n * (2 if product.scaling in ("promoted", "widened") else 1)
        needs_widest = program.parts * max(program.granule(1), self.mma_columns * 2) >= _WIDEST_TILE
        rules = {
            "this family has kernels in Gluon only": plan.backend == "gluon",
            "Gluon's tiles are powers of two": all(side > 0 and side.bit_count() == 1 for side in sides),
            "it needs one team of 4 or 8 warps": plan.warps in (4, 8) and plan.consumers == 1,
            "it cannot swap operands, split K or use clusters": not (plan.swap_ab or plan.subtile_m or plan.split_k)
            and plan.cluster_m == plan.cluster_n == 1,
            "it needs 2 to 8 stages, and a band of at least 1": 2 <= plan.stages <= 8 and plan.group_m > 0,
            "its tile is no whole number of MMAs": plan.tile_m >= _MMA_ROWS and plan.tile_k >= instruction.fragment,
            "its tile is larger than 256 x 256 x 512": max(plan.tile_m, plan.tile_n, plan.tile_k // 2) <= _WIDEST_TILE,
            "its slices do not divide its tile": plan.subtile_n * program.parts <= plan.tile_n,
            # Only a group that needs the widest tile is worth spilling for.
            "its sums do not fit in registers": sums <= self.most_sums * plan.warps * plan.target.warp_size
            or (needs_widest and plan.tile_m * plan.tile_n <= 128 * _WIDEST_TILE),
        }
        enforce(rules)

    def _warps(self, plan: Plan) -> tuple[int, int]:
        """The squarest shares, which read the least shared memory. Every warp has columns in every slice."""
        grids = [(plan.warps // across, across) for across in powers(1, 2 * plan.warps)]
        grids = [(m, n) for m, n in grids if m * _MMA_ROWS <= plan.tile_m and n * self.mma_columns <= plan.subtile_n]
        if not grids:
            raise InfeasiblePlanError("its slices are too small to give each warp an MMA")
        return min(grids, key=lambda grid: plan.tile_m // grid[0] + plan.tile_n // grid[1])

    def _cost(self, plan: Plan, facts: Facts, schedule: Schedule, shared: int) -> Cost:
        """Blocks that share a processor share its speed."""
        loaded = facts.a.bytes + facts.b.bytes
        flops = plan.tile_m * plan.tile_n * plan.tile_k * facts.product.bits / 8
        sharers = 1 if plan.warps == 8 else max(1, min(plan.target.shared_bytes // shared, 4))
        step = max(flops / self.flops_per_ns, loaded / _LOADED_BYTES_PER_NS) + 0.1 * loaded / _LOADED_BYTES_PER_NS
        epilogue = epilogue_nanoseconds(plan, schedule)
        return Cost(launch=3000, step=round(sharers * step, 1), step_bytes=loaded, tile=round(epilogue + 800))
