"""What a batched, ragged or indexed problem adds to a kernel, in every family: arguments, and operands' routes."""

from dataclasses import dataclass

from ..recipe.model import Recipe, Size
from ..runtime.dispatch import Work
from ..runtime.launch import View
from .arguments import KernelArgument, listed, pointed, size


@dataclass(frozen=True)
class Route:
    """Which rows, and which range of K, a tile takes from one operand."""

    stacked: bool = False  # each expert has its own matrix, so views start with a dimension of experts
    gathered: bool = False  # rows are those that `gather` lists
    ranged: bool = False  # each expert has a range of K, and all that lies outside it must read as zero
    ragged: bool = False  # a tile may start at any row

    def k_major(self, stored: bool) -> bool:
        """How wide copies need the operand, since they cannot start at any place along its contiguous dimension.

        Where that is not how it is stored, the kernel takes a transposed view, which the runtime copies.
        """
        return False if self.ranged else self.gathered or self.ragged or stored


def route_of(recipe: Recipe, side: str) -> Route:
    return Route(
        stacked=recipe.stacks(side),
        gathered=recipe.gather and side == "a",
        ranged=recipe.problem == "ragged_k",
        ragged=(recipe.problem, side) == ("ragged_m", "a"),
    )


def problem_arguments(recipe: Recipe) -> tuple[KernelArgument, ...]:
    """Those of the scheduler and of `gather`. The epilogue has `scatter` among its own."""
    arguments = []
    if recipe.problem == "batched":
        arguments.append(size("e"))
    elif recipe.problem != "dense":
        arguments.append(pointed(View("offsets", "offsets", False, 4), "i32", 4, 1))
    if recipe.gather:
        arguments.append(listed("gather"))
    return tuple(arguments)


def work_of(recipe: Recipe, size: Size) -> Work:
    return Work(size.m, size.n, size.k, size.e, recipe.problem)
