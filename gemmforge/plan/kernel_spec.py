"""All that is decided about a kernel before it is printed, and the seam at which a family of chips plugs in."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from ..recipe.model import Recipe
from ..runtime.launch import Launch
from ..targets import Backend, Target
from .arguments import EpilogueArguments, KernelArgument
from .epilogue.layout import Layout, NoLayoutError
from .epilogue.lower import TileProgram
from .epilogue.schedule import Schedule
from .plan import Plan


class InfeasiblePlanError(Exception):
    """A plan cannot serve a recipe. The message says why."""


@dataclass(frozen=True)
class KernelSpec:
    recipe: Recipe
    plan: Plan
    schedule: Schedule
    skeleton: str  # the template's name, in the backend's folder
    facts: Any  # what that template alone needs
    operands: tuple[KernelArgument, ...]  # the arguments of the main loop and the scheduler
    epilogue: EpilogueArguments
    launch: Launch
    instructions: tuple[str, ...]  # patterns that the machine code must hold

    @property
    def arguments(self) -> list[KernelArgument]:
        return [*self.operands, *self.epilogue.all]

    @property
    def part_n(self) -> int:
        return self.plan.tile_n // self.schedule.program.parts

    @property
    def unrolled_instructions(self) -> int:
        """An estimate of the epilogue's length in instructions, since every slice is unrolled."""
        return self.schedule.issue_slots * self.plan.subtiles(self.schedule.program.parts)


def enforce(rules: Mapping[str, bool]) -> None:
    """Each rule says what is wrong where it does not hold."""
    for problem, holds in rules.items():
        if not holds:
            raise InfeasiblePlanError(problem)


@lru_cache(maxsize=1024)
def scheduled(
    program: TileProgram, layout: Layout, warp_size: int, *, reads: bool = False, stores: bool = False, early: int = 32
) -> Schedule:
    """`reads` and `stores` may pass through shared memory, and `early` registers may hold reads issued ahead."""
    try:
        return Schedule(program, layout, warp_size, stage_reads=reads, stage_stores=stores, early_registers=early)
    except NoLayoutError:
        raise InfeasiblePlanError("its tile does not hold whole groups") from None


def launch_of(arguments: Sequence[KernelArgument], plan: Plan, **fields: Any) -> Launch:
    views = tuple(argument.view for argument in arguments if argument.view)
    parameters = tuple(parameter for argument in arguments for parameter in argument.parameters)
    return Launch(
        views, parameters, (plan.tile_m, plan.tile_n, plan.tile_k), (plan.cluster_m, plan.cluster_n), **fields
    )


class Family(Protocol):
    """A module of `plan.families`, named as in `targets.Family`. Each function may raise Unsupported."""

    def roles(self, recipe: Recipe, target: Target, backend: Backend) -> Iterable[Iterable[Plan]]:
        """The binaries that an untuned recipe gets. For each, tile shapes in order of preference."""

    def shapes(self, recipe: Recipe, target: Target, backend: Backend) -> Iterable[Plan]:
        """Every tile shape that is worth tuning over, or that some group size needs."""

    def fit(self, recipe: Recipe, shape: Plan) -> Plan:
        """The shape, with stages and slices that suit the recipe and the chip. Raises InfeasiblePlanError."""

    def kernel_spec(self, recipe: Recipe, plan: Plan) -> KernelSpec:
        """Raises InfeasiblePlanError."""
