"""A family whose kernels differ so much between the DSLs that each has a planner of its own."""

from collections.abc import Callable, Iterable

from ....recipe.model import Recipe
from ....targets import Backend, Target
from ...blueprint import Blueprint, Family
from ...plan import Plan

Functions = tuple[
    Callable[[Recipe, Target, Backend], Iterable[Iterable[Plan]]],
    Callable[[Recipe, Target, Backend], Iterable[Plan]],
    Callable[[Recipe, Plan], Plan],
    Callable[[Recipe, Plan], Blueprint],
]


def by_backend(**planners: Family) -> Functions:
    """The family's `roles`, `shapes`, `fit` and `blueprint`, each of which asks the backend's planner."""
    return (
        lambda recipe, target, backend: planners[backend].roles(recipe, target, backend),
        lambda recipe, target, backend: planners[backend].shapes(recipe, target, backend),
        lambda recipe, shape: planners[shape.backend].fit(recipe, shape),
        lambda recipe, plan: planners[plan.backend].blueprint(recipe, plan),
    )
