"""A family whose kernels differ so much between the DSLs that each has a planner of its own."""

from collections.abc import Callable, Iterable

from ....recipe.model import Recipe
from ....targets import Backend, Target
from ...kernel_spec import Family, KernelSpec
from ...plan import Plan

Functions = tuple[
    Callable[[Recipe, Target, Backend], Iterable[Iterable[Plan]]],
    Callable[[Recipe, Target, Backend], Iterable[Plan]],
    Callable[[Recipe, Plan], Plan],
    Callable[[Recipe, Plan], KernelSpec],
]


def by_backend(**planners: Family) -> Functions:
    """The family's `roles`, `shapes`, `fit` and `kernel_spec`, each of which asks the backend's planner."""
    return (
        lambda recipe, target, backend: planners[backend].roles(recipe, target, backend),
        lambda recipe, target, backend: planners[backend].shapes(recipe, target, backend),
        lambda recipe, shape: planners[shape.backend].fit(recipe, shape),
        lambda recipe, plan: planners[plan.backend].kernel_spec(recipe, plan),
    )
