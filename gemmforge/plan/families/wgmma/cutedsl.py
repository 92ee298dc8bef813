"""wgmma in CuTeDSL. docs/hopper.md walks through this kernel."""

from dataclasses import dataclass, replace

from ....dtypes import TF32, U4
from ....errors import Unsupported
from ....recipe.model import Operand, Recipe
from ....runtime.integers import ceil_div
from ....targets import Target
from ...arguments import size
from ...epilogue.arguments import EpilogueArguments
from ...epilogue.preloads import Preloading
from ...kernel_spec import KernelSpec, WarpRole
from ...mainloop import Mainloop
from ...mainloop.formats import PairDecoder, pair_decoder
from ...mainloop.kinds import FP8, PROMOTION_K, choose_mma
from ...mainloop.operands import access_of
from ...mainloop.tma import cutedsl_load, pipeline_barriers, producer_warps
from ...plan import Plan
from ...scheduler import WHOLE_STEP, Scheduler, scheduler_of
from ...shared_memory import Barriers, SharedRegion, barrier_regions, epilogue_load_barriers, lay_out
from .common import (
    SharedUse,
    WgmmaParams,
    WgmmaPlanner,
    accumulator_registers,
    mma_pattern,
    mmas_down,
    order_barriers,
    preload_registers,
)
from .cost import cost_of
from .dynamic import dynamic_arguments, dynamic_loads, dynamic_tiles
from .lane_scales import ScaleLoads, scale_loads
from .tiles import TileShapes, has_four_ctas_per_sm

_MOST_SPLITS = 8  # the largest portable cluster
_MOST_BUFFERS = 8
_EARLY_STEPS = 2  # more were measured to be slower
_LEAST_PRELOADS = 2  # registers, which hold a spread vector
_MOST_HELD = 192  # registers during a mainloop, beside the preloads


@dataclass(frozen=True)
class CuteWgmmaParams(WgmmaParams):
    consumer_bytes: int  # from one consumer's buffers to the next one's
    consumer_registers: int  # as `WarpRole.registers`
    producer_registers: int
    producer_warps: int
    evict_first: bool  # `b` may be marked for early eviction from L2, when only one row of tiles reads it
    locates_ahead: bool  # the search for the next tile overlaps this tile's last MMAs
    scales: ScaleLoads
    decoder: PairDecoder | None
    chunk_k: int  # that is dequantised at a time, while the MMAs of the chunk before run


class WgmmaCuteDsl(WgmmaPlanner):
    subtiles_along_m = True

    def tile_shapes(self, recipe: Recipe, target: Target) -> TileShapes:
        return TileShapes(recipe, target, "cutedsl", clusters=True, most_k=256)

    def check_recipe(self, recipe: Recipe, target: Target) -> None:
        super().check_recipe(recipe, target)
        dequantised = choose_mma(recipe, target, "cutedsl").kind == "dequantised_in_registers"
        if dequantised and (refusal := _why_not_in_registers(recipe)):
            key, problem = refusal
            raise Unsupported(recipe.position(key), f"on {target}, cutedsl {problem}", "Use the gluon backend.")

    def mainloop_registers(self, plan: Plan, mainloop: Mainloop) -> int:
        promoted = mainloop.kind == "promoted"
        working = self.instruction_n(plan, mainloop) // 2 if promoted else 24 * max(2, mmas_down(plan))
        working += 16 * mmas_down(plan) * (promoted and mainloop.b.converted)
        return accumulator_registers(plan) + scale_loads(plan, mainloop).registers + working

    def preloading(self, plan: Plan, mainloop: Mainloop) -> Preloading:
        if mainloop.kind != "direct":
            fits = self.mainloop_registers(plan, mainloop) <= _MOST_HELD
            return Preloading(preload_registers(plan, mainloop) if fits else _LEAST_PRELOADS, shuffles=True)
        one_subtile = plan.subtiles(mainloop.b.parts) == 1
        # Lookups follow the first step, which a mainloop in PTX does not set apart.
        looks_up = (one_subtile or not plan.subtiles_along_m) and not plan.least_width and mainloop.mma_bits < 32
        # Ping-pong has a mainloop to hide them behind.
        lookups = min(96, _MOST_HELD - accumulator_registers(plan)) * (looks_up and plan.consumers == 1)
        return Preloading(preload_registers(plan, mainloop), lookups, one_subtile, shuffles=True)

    def spend_spare_memory(self, use: SharedUse, spare: int) -> Plan:
        """On output buffers, since an epilogue is over once its last subtiles lie in those."""
        plan, schedule = use.plan, use.schedule
        if plan.least_width and plan.prefetch:  # its subtiles are narrow, so two of them hide little latency
            more = spare // plan.consumers // (schedule.input_bytes + schedule.output_bytes // 2)
            prefetch = min(plan.prefetch + more, plan.subtiles(use.mainloop.b.parts), _MOST_BUFFERS)
            spare -= (prefetch - plan.prefetch) * plan.consumers * schedule.input_bytes
            plan = replace(plan, prefetch=prefetch)
        if not plan.buffers:
            return plan
        most = plan.buffers + spare // plan.consumers // schedule.output_bytes
        return replace(plan, buffers=max(plan.buffers, min(most, plan.subtiles(use.mainloop.b.parts), _MOST_BUFFERS)))

    def kernel_spec(self, recipe: Recipe, plan: Plan) -> KernelSpec[CuteWgmmaParams]:
        use = self.checked_use(recipe, plan)
        mainloop, schedule = use.mainloop, use.schedule
        scheduler = scheduler_of(recipe, plan, persistent=True, most_splits=_most_splits(plan, mainloop))
        splits_k = scheduler.distribution.splits_k
        params = self._params(recipe, use, scheduler)
        a, b = params.a, params.b
        tiles = dynamic_tiles(recipe, plan, a if a.narrows else b)
        barriers = (
            *pipeline_barriers(a, tiles[0].stages if tiles else plan.stages, plan.warps, plan.multicasts),
            order_barriers(plan, arrivals=plan.warps),
            Barriers("split_k", int(splits_k), 1, "the other CTAs' partial accumulators have arrived"),
            epilogue_load_barriers(plan, schedule),
        )
        second = SharedRegion("SECOND_CONSUMER", (plan.consumers - 1) * use.consumer_bytes, "the same buffers again")
        return KernelSpec(
            recipe=recipe,
            plan=plan,
            template="cutedsl/wgmma/kernel.py.j2",
            scheduler=scheduler,
            mainloop=mainloop,
            schedule=schedule,
            params=params,
            operands=(*a.arguments("cutedsl"), *b.arguments("cutedsl"), *mainloop.arguments, *[size("n")] * b.narrows),
            epilogue=EpilogueArguments(recipe, schedule, "cutedsl"),
            roles=_roles(plan, params),
            shared_bytes=use.total,
            cost=cost_of(use, params, tiles),
            instructions=(mma_pattern(mainloop), "UTMALDG"),
            pdl=True,
            early_steps=0 if scheduler.problem.reads_offsets or recipe.gather else _EARLY_STEPS,
            barriers=tuple(each for each in barriers if each.count),
            regions=lay_out(
                [a.region(plan.stages), b.region(plan.stages), *use.epilogue, second, *barrier_regions(barriers)]
            ),
            dynamic=dynamic_arguments(plan),
            dynamic_tiles=tiles,
            # With one consumer no mainloop overlaps the epilogue, so its masks are worth a second copy.
            unmasked_interior=schedule.masks_edges and plan.consumers == 1 and not (splits_k or tiles),
            groups_stores=use.groups_stores,
        )

    def _params(self, recipe: Recipe, use: SharedUse, scheduler: Scheduler) -> CuteWgmmaParams:
        plan, mainloop, problem = use.plan, use.mainloop, scheduler.problem
        a, b = dynamic_loads(plan, cutedsl_load(mainloop.a, plan.cluster_n), cutedsl_load(mainloop.b, plan.cluster_m))
        # Two consumer warpgroups take registers from the producer, which keeps more if it has more to work out.
        registers = (0, 0)
        if plan.warps * plan.consumers > 4:
            busy = problem.reads_offsets or recipe.gather or (plan.least_width and accumulator_registers(plan) <= 128)
            registers = (232, 40) if busy else (240, 24)
        return CuteWgmmaParams(
            a,
            b,
            plan.swap_ab,
            self.instruction_n(plan, mainloop),
            mmas_in_flight=0 if problem.has_batches and plan.mma_sides[1] <= 32 else 1,
            consumer_bytes=use.consumer_bytes,
            consumer_registers=registers[0],
            producer_registers=registers[1],
            producer_warps=producer_warps(a),
            evict_first=plan.consumers == 1 and not problem.has_batches,
            locates_ahead=problem.reads_offsets and plan.consumers == 1 and mainloop.kind == "direct",
            scales=scale_loads(plan, mainloop),
            decoder=pair_decoder(mainloop.b) if mainloop.kind == "dequantised_in_registers" else None,
            chunk_k=64 if mmas_down(plan) == 1 and not has_four_ctas_per_sm(recipe, plan) else 32,
        )


def _roles(plan: Plan, params: CuteWgmmaParams) -> tuple[WarpRole, ...]:
    does = "run the mainloop and the epilogue" + (" of every other tile (ping-pong)" if plan.consumers > 1 else "")
    roles = [WarpRole("consumer", plan.warps, does, params.consumer_registers)] * plan.consumers
    roles.append(WarpRole("producer", params.producer_warps, "load the operands", params.producer_registers))
    if params.producer_registers and params.producer_warps < 4:
        does = "complete the producer's warpgroup, as setmaxnreg requires"
        roles.append(WarpRole("idle", 4 - params.producer_warps, does, params.producer_registers))
    return tuple(roles)


def _most_splits(plan: Plan, mainloop: Mainloop) -> int:
    """A CTA receives the other CTAs' partial accumulators, for the subtiles that it finishes, in its stages."""
    subtiles, room = plan.subtiles(mainloop.b.parts), plan.stages * mainloop.stage_bytes
    subtile_bytes, splits = 4 * plan.tile_m * plan.tile_n // subtiles, 1
    while plan.split_k and splits < _MOST_SPLITS and ceil_div(subtiles, splits + 1) * splits * subtile_bytes <= room:
        splits += 1
    return splits


def _why_not_in_registers(recipe: Recipe) -> tuple[str, str] | None:
    """The key to blame, and the reason. Only K-major weights beside a 16-bit `a` are dequantised in registers."""
    a, b = recipe.a, recipe.b
    a_k_major, b_k_major = (access_of(recipe, side).k_major for side in "ab")
    weights_only = a.dtype.bits == 16 and b.scale is not None
    if "ldmatrix" in (a.transform, b.transform):
        return f"{'a' if a.transform == 'ldmatrix' else 'b'}.transform", "reads no operand in ldmatrix order"
    if weights_only and b.transform != "none":
        return "b.transform", "dequantises no pre-tiled weights"
    if weights_only and b_k_major:
        return None
    if access_of(recipe, "a").ragged_k:
        return "problem", f"takes only 16-bit operands with a ragged K, or blocks of {WHOLE_STEP} along it"
    if not (b_k_major and (a_k_major or a.dtype.bits == 16)):
        return "layout", f"takes {'tf32' if a.dtype is TF32 else '8-bit'} operands only with K contiguous"
    if b.dtype is U4:
        return "b", f"multiplies fp8 by u4 only with `zero: 8`, in blocks of a multiple of {PROMOTION_K} along K"
    problem = f"scales two quantised operands only if both are fp8, in blocks of a multiple of {PROMOTION_K} along K"
    return "b" if _can_be_promoted(a) else "a", problem


def _can_be_promoted(operand: Operand) -> bool:
    return operand.dtype in FP8 and (operand.scale is None or operand.scale.block[1] % PROMOTION_K == 0)
