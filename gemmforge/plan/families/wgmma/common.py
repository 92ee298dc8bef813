"""What both DSLs' Hopper kernels share: the rules of a plan, its accumulator layout, and its shared memory."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from ....errors import Unsupported
from ....recipe.model import Recipe
from ....runtime.integers import round_up
from ....runtime.shapes import WHOLE
from ....targets import Target
from ...epilogue.layout import Axis, Layout
from ...epilogue.lower import lower
from ...epilogue.preloads import Preloading
from ...epilogue.schedule import Schedule
from ...kernel_spec import FamilyParams, InfeasiblePlanError, Planner, basic_rules, enforce, enforce_stages, schedule_of
from ...mainloop import Mainloop, mainloop_of
from ...mainloop.kinds import PROMOTION_K
from ...mainloop.tma import TmaLoad
from ...plan import Plan
from ...row_scales import in_mainloop
from ...scheduler import scheduler_rules
from ...shared_memory import Barriers, SharedRegion, epilogue_regions
from .dynamic import LEAST_STEP, MOST_STAGES, dynamic_rules
from .tiles import TileShapes

BARRIER_BYTES = 512
# Small tiles leave half of the shared memory free, so that the next kernel can start beside this one.
HALF_BYTES = 113 * 1024

_MOST_ACCUMULATORS = 208  # registers of a thread
_MOST_MAINLOOP_REGISTERS = 212  # for the accumulator, operands and scales together
_MOST_LOOKUPS = 40  # registers for a subtile's table lookups
_DEEP_ENOUGH = 4  # stages
_SMALL_STAGE = 16 * 1024  # bytes of `b`


@dataclass(frozen=True)
class WgmmaParams(FamilyParams):
    a: TmaLoad
    b: TmaLoad
    swap_ab: bool
    instruction_n: int
    # wgmma groups that may still run when the next step starts. ptxas serializes the narrowest MMAs if one does, and
    # their loads are the limit anyway.
    mmas_in_flight: int

    @property
    def left(self) -> TmaLoad:
        """The MMA's first operand, along its M."""
        return self.b if self.swap_ab else self.a

    @property
    def right(self) -> TmaLoad:
        return self.a if self.swap_ab else self.b


@dataclass(frozen=True)
class SharedUse:
    """A plan's mainloop and epilogue, and the shared memory that they take."""

    plan: Plan
    mainloop: Mainloop
    schedule: Schedule

    @cached_property
    def epilogue(self) -> list[SharedRegion]:
        return epilogue_regions(self.plan, self.schedule, round_up(self.schedule.reduction_bytes, 1024))

    @property
    def consumer_bytes(self) -> int:
        """What each consumer has to itself. One that dequantises in shared memory has two tiles to do that in."""
        converted = self.mainloop.converted if self.mainloop.kind == "dequantised_in_shared" else []
        return sum(region.bytes for region in self.epilogue) + 2 * sum(tile.converted_bytes for tile in converted)

    @property
    def groups_stores(self) -> bool:
        """Staged inputs rely on each subtile's barrier, and so do rows that threads copy out."""
        schedule = self.schedule
        by_tma = len(schedule.segments) == 1 and not (schedule.inputs or schedule.segments[0].scattered)
        return self.plan.least_width > 0 and self.plan.buffers >= 4 and by_tma

    @property
    def total(self) -> int:
        return self.plan.stages * self.mainloop.stage_bytes + self.plan.consumers * self.consumer_bytes + BARRIER_BYTES


def accumulator_strides(plan: Plan) -> tuple[dict[int, int], dict[int, int]]:
    """Along m and along n, by bit of a thread's index. A warp holds 16 rows: lanes take 8 by 4 pairs of columns."""
    down = {2: 1, 3: 2, 4: 4, 5: 16, 6: 32} | ({7: 64} if plan.warps == 8 else {})
    across = {0: 2, 1: 4}
    return (across, down) if plan.swap_ab else (down, across)


def accumulator_registers(plan: Plan) -> int:
    return plan.tile_m * plan.tile_n // (32 * plan.warps)


def mmas_down(plan: Plan) -> int:
    """How many instructions of 64 rows each warpgroup issues, one below the other."""
    return plan.mma_sides[0] // (16 * plan.warps)


def preload_registers(plan: Plan, mainloop: Mainloop) -> int:
    """Two subtiles' preloads are held at a time, beside the accumulator."""
    held = accumulator_registers(plan)
    if held <= 32 and mainloop.kind == "direct" and plan.subtiles(mainloop.b.parts) == 1:
        return 96
    return 32 if held <= 128 else (_MOST_ACCUMULATORS - held) // 2


def order_barriers(plan: Plan, arrivals: int) -> Barriers:
    return Barriers("order", plan.consumers if plan.consumers > 1 else 0, arrivals, "a consumer may start its mainloop")


def mma_pattern(mainloop: Mainloop) -> str:
    return "IGMMA" if mainloop.accumulator.kind == "int" else "QGMMA" if mainloop.mma_bits == 8 else "HGMMA"


class WgmmaPlanner(Planner):
    subtiles_along_m: ClassVar[bool]  # a tile's epilogue can take some of its rows at a time

    @abstractmethod
    def tile_shapes(self, recipe: Recipe, target: Target) -> TileShapes: ...

    @abstractmethod
    def mainloop_registers(self, plan: Plan, mainloop: Mainloop) -> int:
        """What a mainloop that is not direct keeps in each thread."""

    @abstractmethod
    def preloading(self, plan: Plan, mainloop: Mainloop) -> Preloading:
        """Which of an epilogue's loads there are registers to hold during the mainloop."""

    def rules(self, recipe: Recipe, plan: Plan) -> dict[str, bool]:
        """The DSL's own, for `enforce`."""
        return {}

    def check_recipe(self, recipe: Recipe, target: Target) -> None:
        if recipe.gather and recipe.a.dtype.bits == 4:
            problem = f"on {target}, rows of 4-bit codes cannot be gathered"
            raise Unsupported(recipe.position("a"), problem, "Use a 16-bit or 8-bit a.")
        if recipe.gather and (scale := in_mainloop(recipe, "a").scale) and scale.block[0] > 1:
            problem = f"on {target}, each gathered row needs scales of its own"
            raise Unsupported(
                recipe.position("a"),
                problem,
                f"Use block: [1, {'all' if scale.block[1] == WHOLE else scale.block[1]}].",
            )

    def instruction_n(self, plan: Plan, mainloop: Mainloop) -> int:
        """A wide promoted tile takes two instructions side by side, which halves its second accumulator."""
        mma_n = plan.mma_sides[1]
        halved = mainloop.kind == "promoted" and (mma_n > 208 or (mma_n > 128 and mmas_down(plan) > 1))
        return mma_n // 2 if halved else mma_n

    def spend_spare_memory(self, use: SharedUse, spare: int) -> Plan:
        """`spare` is the bytes that the stages leave over."""
        return use.plan

    def default_shapes(self, recipe: Recipe, target: Target) -> list[list[Plan]]:
        self.check_recipe(recipe, target)
        return self.tile_shapes(recipe, target).defaults()

    def all_shapes(self, recipe: Recipe, target: Target) -> Iterator[Plan]:
        self.check_recipe(recipe, target)
        return self.tile_shapes(recipe, target).all()

    def fit(self, recipe: Recipe, shape: Plan) -> Plan:
        """Takes pipeline stages first, then room to overlap stores and loads, then wide subtiles."""
        self._check_shape(recipe, shape)
        subtiled = self._subtilings(recipe, shape)
        tiny = shape.swap_ab and shape.tile_m <= 32
        small = shape.split_k or (shape.swap_ab and shape.consumers == 1)
        reads = (0,) if small and not shape.least_width else (2, 1)
        buffering = [(0, 0)] if tiny else [(stores, ahead) for stores in (2, 1) for ahead in reads]
        # Registers let only one CTA of 8 warps onto an SM.
        halved = tiny and shape.warps == 4 and mainloop_of(recipe, shape).b.bytes <= _SMALL_STAGE
        best, problem = None, InfeasiblePlanError()
        for options in (buffering, [(0, 0)]):
            for some in (subtiled[:2], subtiled[2:]):
                for plan in (replace(each, buffers=b, prefetch=p) for b, p in options for each in some):
                    try:
                        plan = self._deepen(recipe, plan, HALF_BYTES if halved else shape.target.shared_bytes)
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

    def checked_use(self, recipe: Recipe, plan: Plan) -> SharedUse:
        """Raises InfeasiblePlanError unless the whole plan is sound."""
        self._check_shape(recipe, plan)
        use = self._use(recipe, plan)
        enforce_stages(plan, MOST_STAGES, use.total)
        if use.schedule.inputs and plan.prefetch > min(8, plan.subtiles(use.mainloop.b.parts)):
            raise InfeasiblePlanError("it prefetches more subtiles than a tile has")
        return use

    def _subtilings(self, recipe: Recipe, shape: Plan) -> list[Plan]:
        """Subtiles run along the MMA's N, which lies in registers. Best are those that fill whole TMA boxes."""
        program = lower(recipe, shape.target)
        part_n = shape.tile_n // program.parts
        if shape.swap_ab and (not self.subtiles_along_m or program.ragged or shape.tile_m <= 32):
            return [replace(shape, subtile_n=part_n)]
        side, granule = (shape.tile_m, program.granule(0)) if shape.swap_ab else (part_n, program.granule(1))
        ideal = 32 if shape.swap_ab or shape.split_k else 64
        widths = [width for width in range(8, side + 1, 8) if side % width == width % granule == 0] or [side]
        widths.sort(key=lambda width: (-min(width & -width, 16 if shape.swap_ab else 32), abs(width - ideal), width))
        if shape.least_width:  # the narrowest, since a launch chooses among their multiples
            widths = sorted(width for width in widths if width % LEAST_STEP == 0) or [side]
        if shape.swap_ab:
            return self._by_registers(recipe, [replace(shape, subtile_n=part_n, subtile_m=w % side) for w in widths])
        plans = [replace(shape, subtile_n=width) for width in widths]
        rows = 16 * shape.warps  # of one MMA in each warpgroup
        if not self.subtiles_along_m or program.ragged or rows % program.granule(0):
            return self._by_registers(recipe, plans)
        by_rows = replace(shape, subtile_n=side, subtile_m=rows % shape.tile_m)
        if shape.least_width:  # where one group is as wide as the tile, only its rows can be divided
            return [by_rows] if widths == [side] else self._by_registers(recipe, plans)
        return self._by_registers(recipe, plans, by_rows)

    def _by_registers(self, recipe: Recipe, plans: list[Plan], *resorts: Plan) -> list[Plan]:
        """In the same order, but that those whose table lookups would spill come last, even after `resorts`."""

        def excess(plan: Plan) -> int:
            try:
                lookups = self._use(recipe, plan).schedule.lookup_registers
            except InfeasiblePlanError:
                return 0
            room = min(_MOST_LOOKUPS, _MOST_ACCUMULATORS + 16 - accumulator_registers(plan))
            return lookups and max(0, lookups - room)

        return sorted(dict.fromkeys([*plans, *resorts]), key=excess) if excess(plans[0]) else plans

    def _deepen(self, recipe: Recipe, plan: Plan, budget: int) -> Plan:
        use = self._use(recipe, plan)
        room, stage_bytes = budget - BARRIER_BYTES - plan.consumers * use.consumer_bytes, use.mainloop.stage_bytes
        stages = min(room // stage_bytes, plan.stages or MOST_STAGES)  # a shape may set a limit of its own
        if stages < 2:
            raise InfeasiblePlanError("its stages and the epilogue's buffers do not fit in shared memory")
        prefetch = min(plan.prefetch, plan.subtiles(use.mainloop.b.parts)) if use.schedule.inputs else 0
        plan = replace(plan, stages=stages, prefetch=prefetch, buffers=plan.buffers if use.schedule.outputs else 0)
        return self.spend_spare_memory(replace(use, plan=plan), room - stages * stage_bytes)

    def _check_shape(self, recipe: Recipe, plan: Plan) -> None:
        self.check_recipe(recipe, plan.target)
        enforce(basic_rules(plan))
        parts, (mma_m, mma_n) = lower(recipe, plan.target).parts, plan.mma_sides
        step_m, step_n = (16 * plan.warps * parts, 16) if plan.swap_ab else (16 * plan.warps, 16 * parts)
        consumers = (plan.warps, plan.consumers)
        rules = {
            "it needs one consumer of 4 or 8 warps, or two of 4": consumers in ((4, 1), (8, 1), (4, 2)),
            "its tile is no whole number of MMAs": step_m > 0
            and mma_m % step_m == mma_n % step_n == 0
            and mma_n <= 256,
            "its tile is taller than a TMA box": max(plan.tile_m, plan.tile_n // parts) <= 256,
            "its accumulator does not fit in registers": mma_m * mma_n <= _MOST_ACCUMULATORS * 32 * plan.warps,
            "a cluster either has two CTAs or splits K": plan.cluster == 1 or (plan.cluster == 2 and not plan.split_k),
            "ping-pong cannot split K": not (plan.split_k or plan.stream_k) or plan.consumers == 1,
        }
        enforce(rules | self.rules(recipe, plan) | scheduler_rules(recipe, plan))
        self._check_mainloop(plan, mainloop_of(recipe, plan))
        enforce(dynamic_rules(recipe, plan, mainloop_of(recipe, plan)))

    def _check_mainloop(self, plan: Plan, mainloop: Mainloop) -> None:
        depths = {
            "direct": {8: (128,), 16: (64, 128, 256), 32: (32, 64, 128)}[mainloop.mma_bits],
            "promoted": (PROMOTION_K,),
            "dequantised_in_registers": (64, 128, 256),
            "dequantised_in_shared": (32,) if mainloop.mma_bits == 32 else (64, 128),
        }[mainloop.kind]
        enforce({f"its tile_k must be {' or '.join(map(str, depths))}": plan.tile_k in depths})
        if mainloop.kind == "direct":
            return
        enforce(
            {
                "ping-pong needs operands that the MMA takes as they are": plan.consumers == 1,
                "only the MMA's first operand can be in registers, so it needs swap_ab": plan.swap_ab
                or not mainloop.b.converted
                or mainloop.kind == "dequantised_in_shared",
                "half its width is no whole number of MMAs": self.instruction_n(plan, mainloop) % 16 == 0,
            }
        )
        if self.mainloop_registers(plan, mainloop) > _MOST_MAINLOOP_REGISTERS:
            raise InfeasiblePlanError("its accumulator and scales do not fit in registers")

    def _use(self, recipe: Recipe, plan: Plan) -> SharedUse:
        program, mainloop = lower(recipe, plan.target), mainloop_of(recipe, plan)
        part_n, rows = mainloop.b.rows, plan.subtile_rows
        along_m = plan.subtiles_along_m
        whole_cols = part_n % plan.subtile_n == plan.subtile_n % 8 == 0 and (plan.subtile_n == part_n or not along_m)
        whole_rows = rows > 0 and plan.tile_m % rows == rows % (8 if plan.swap_ab else 16 * plan.warps) == 0
        rules = {
            "its subtiles do not divide its tile": whole_cols and whole_rows,
            "only a CuTeDSL tile without experts has subtiles along m": not plan.subtile_m
            or (self.subtiles_along_m and not program.ragged),
            f"a dynamic tile's subtiles are multiples of {LEAST_STEP}": not plan.least_width
            or plan.width_step % LEAST_STEP == 0,
            "a dynamic tile needs two widths or more": not plan.least_width or len(plan.widths) > 1,
        }
        enforce(rules)
        down, across = accumulator_strides(plan)
        schedule = schedule_of(
            program,
            Layout(Axis.of(rows, down), Axis.of(plan.subtile_n, across)),
            32,
            reads=plan.prefetch > 0 and (plan.least_width > 0 or not plan.split_k),
            stores=plan.buffers > 0,
            preloading=self.preloading(plan, mainloop),
        )
        return SharedUse(plan, mainloop, schedule)
