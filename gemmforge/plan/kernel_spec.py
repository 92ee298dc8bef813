"""All that is decided about a kernel before it is printed, and the seam at which a family's planners plug in."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby
from typing import ClassVar, Generic, Literal, TypeVar

from ..recipe.model import Recipe
from ..runtime.launch import Cost, DynamicTile, Launch, Phase
from ..targets import Target
from .arguments import KernelArgument, chosen
from .epilogue.arguments import EpilogueArguments
from .epilogue.layout import Layout, NoLayoutError
from .epilogue.preloads import PRELOADING, Preloading
from .epilogue.program import TileProgram
from .epilogue.schedule import Schedule
from .epilogue.values import TensorChunk
from .mainloop import Mainloop
from .plan import Plan
from .scheduler import Scheduler, partials_in_flight, scheduler_rules
from .shared_memory import Barriers, SharedRegion, SharedTiles

Variation = Literal["swap operands", "use clusters", "use stream-K"]


class InfeasiblePlanError(Exception):
    """A plan cannot serve a recipe. The message says why."""


@dataclass(frozen=True)
class WarpRole:
    name: str
    warps: int
    does: str
    registers: int = 0  # of each thread, after setmaxnreg; 0 if the kernel does not set it


@dataclass(frozen=True)
class FamilyParams:
    """What one family's templates need. Each family extends it."""


Params = TypeVar("Params", bound=FamilyParams, covariant=True)


@dataclass(frozen=True, kw_only=True)
class KernelSpec(Generic[Params]):
    recipe: Recipe
    plan: Plan
    template: str
    scheduler: Scheduler
    mainloop: Mainloop
    schedule: Schedule  # of the epilogue
    params: Params
    operands: tuple[KernelArgument, ...]  # what the mainloop reads
    epilogue: EpilogueArguments
    roles: tuple[WarpRole, ...]  # in the order of their warps
    shared_bytes: int
    cost: Cost
    instructions: tuple[str, ...]  # patterns that the machine code must hold
    pdl: bool = False
    early_steps: int = 0  # of `b`, that are prefetched into L2 before the wait for the previous kernel
    barriers: tuple[Barriers, ...] = ()
    regions: tuple[SharedRegion, ...] = ()  # in CuTeDSL
    tiles: tuple[SharedTiles, ...] = ()  # in Gluon
    dynamic: tuple[KernelArgument, ...] = ()  # each takes the place of the constant that has its name
    dynamic_tiles: tuple[DynamicTile, ...] = ()
    unmasked_interior: bool = False  # tiles that touch no edge get a copy of the epilogue without masks
    groups_stores: bool = False  # several subtiles leave shared memory after one barrier

    @property
    def arguments(self) -> list[KernelArgument]:
        phase = [chosen("phase", "geometry")] * bool(self.schedule.program.finish.jobs)
        return list(
            dict.fromkeys([*self.operands, *self.scheduler.arguments, *self.epilogue.all, *self.dynamic, *phase])
        )

    @cached_property
    def launch(self) -> Launch:
        plan, arguments = self.plan, self.arguments
        return Launch(
            views=tuple(argument.view for argument in arguments if argument.view),
            parameters=tuple(parameter for argument in arguments for parameter in argument.parameters),
            tile=(plan.tile_m, plan.tile_n, plan.tile_k),
            cluster=(plan.cluster_m, plan.cluster_n),
            persistent=self.scheduler.distribution.persistent,
            most_splits=self.scheduler.most_splits,
            most_even_splits=self.scheduler.stream_k.most_even_splits if self.scheduler.stream_k else 0,
            pdl=self.pdl,
            dynamic_tiles=self.dynamic_tiles,
            cost=self.cost,
            workspace=(*self.schedule.program.finish.workspace, *self.scheduler.workspace),
            phases=self._phases,
            threads=plan.target.warp_size * sum(role.warps for role in self.roles),
            shared_bytes=self.shared_bytes,
        )

    @property
    def _phases(self) -> tuple[Phase, ...]:
        threads, jobs = self.plan.warps * self.plan.target.warp_size, self.schedule.program.finish.jobs
        return tuple(
            Phase(tuple(replace(job.length, over=job.length.over * threads // job.lanes) for job in own))
            for _, own in groupby(jobs, key=lambda job: job.phase)
        )

    @property
    def part_n(self) -> int:
        return self.plan.tile_n // self.schedule.program.parts

    @property
    def subtiles(self) -> int:
        return self.plan.subtiles(self.schedule.program.parts)

    @property
    def partials_in_flight(self) -> int:
        return partials_in_flight(self.plan)

    @property
    def unrolled_instructions(self) -> int:
        """An estimate of the epilogue's length, since every subtile is unrolled."""
        return self.schedule.issue_slots * self.subtiles * self.schedule.program.segments

    @property
    def tensor_maps(self) -> list[KernelArgument]:
        return [argument for argument in self.arguments if argument.kind == "tensor_map"]

    @property
    def item_bytes(self) -> dict[str, int]:
        """Of each storage format that threads address."""
        return {argument.storage: argument.item_bytes for argument in self._addressed}

    @property
    def loaded_formats(self) -> list[str]:
        """Those that threads convert from, apart from the operands' own."""
        views = [(argument.view, argument.storage) for argument in self._addressed if argument.view]
        operands = ("a", *self.recipe.tensors("b"), *self.recipe.further("a"), *self.recipe.further("b"))
        formats = [storage for view, storage in views if not (view.written or view.tensor in operands)]
        return self._with_rounded([*formats, *(tensor.storage for tensor in self._written if tensor.workspace)])

    @property
    def stored_formats(self) -> list[str]:
        return self._with_rounded(tensor.storage for tensor in self._written)

    @property
    def _written(self) -> list[TensorChunk]:
        program = self.schedule.program
        return [*(store.tensor for store in program.stores), *(store.tensor for store in program.finish.stores)]

    @property
    def _addressed(self) -> list[KernelArgument]:
        operands = [argument for argument in self.operands if argument.kind != "tensor_map"]
        return [argument for argument in (*operands, *self.scheduler.arguments, *self.epilogue.all) if argument.view]

    def _with_rounded(self, formats: Iterable[str]) -> list[str]:
        return sorted(
            {*formats, *(value.detail for value in self.schedule.program.all_values if value.op == "rounded")}
        )


class Planner(ABC):
    """Plans one family's kernels in one DSL. Each method may raise Unsupported.

    A shape is a plan whose stages, subtiles and buffers are still open.
    """

    alternatives: ClassVar[int] = 3  # how many of a binary's shapes are tried before its last resorts

    @abstractmethod
    def default_shapes(self, recipe: Recipe, target: Target) -> Iterable[Iterable[Plan]]:
        """For each binary that an untuned recipe gets, shapes in order of preference."""

    @abstractmethod
    def all_shapes(self, recipe: Recipe, target: Target) -> Iterable[Plan]:
        """Every shape that is worth tuning over, or that some group size needs."""

    @abstractmethod
    def fit(self, recipe: Recipe, shape: Plan) -> Plan:
        """Settles what the shape leaves open. Raises InfeasiblePlanError."""

    @abstractmethod
    def kernel_spec(self, recipe: Recipe, plan: Plan) -> KernelSpec[FamilyParams]:
        """Raises InfeasiblePlanError."""


def enforce(rules: Mapping[str, bool]) -> None:
    """Each rule's key says what is wrong where it does not hold."""
    for problem, holds in rules.items():
        if not holds:
            raise InfeasiblePlanError(problem)


def basic_rules(plan: Plan) -> dict[str, bool]:
    sizes = (plan.tile_m, plan.tile_n, plan.tile_k, plan.subtile_n, plan.group_m, plan.cluster_m, plan.cluster_n)
    return {"sizes and counts must be positive": min(sizes) > 0 and min(plan.buffers, plan.prefetch) >= 0}


def single_consumer_rules(recipe: Recipe, plan: Plan, *variations: Variation) -> dict[str, bool]:
    """For the kernels that have none of Hopper's variations but these."""
    used = {"swap operands": plan.swap_ab, "use clusters": plan.cluster > 1, "use stream-K": plan.stream_k}
    rules = {
        "it needs one consumer of 4 or 8 warps": plan.warps in (4, 8) and plan.consumers == 1,
        "it cannot split K within a cluster": not plan.split_k,
        "its tile cannot be dynamic": not plan.least_width,
        "its subtiles must hold all the rows of a tile": plan.subtile_m == 0,
    }
    lacking = {f"it cannot {name}": not used[name] for name in used if name not in variations}
    return basic_rules(plan) | rules | lacking | scheduler_rules(recipe, plan)


def enforce_stages(plan: Plan, most: int, shared_bytes: int) -> None:
    limit = plan.target.shared_bytes
    problem = f"it needs 2 to {most} stages within {limit} bytes of shared memory, not {plan.stages} in {shared_bytes}"
    enforce({problem: 2 <= plan.stages <= most and shared_bytes <= limit})


@lru_cache(maxsize=1024)
def schedule_of(
    program: TileProgram,
    layout: Layout,
    warp_size: int,
    *,
    reads: bool = False,
    stores: bool = False,
    preloading: Preloading = PRELOADING,
) -> Schedule:
    """`reads` and `stores` may pass through shared memory."""
    try:
        return Schedule(program, layout, warp_size, stage_reads=reads, stage_stores=stores, preloading=preloading)
    except NoLayoutError:
        raise InfeasiblePlanError("its tile does not hold whole groups") from None
