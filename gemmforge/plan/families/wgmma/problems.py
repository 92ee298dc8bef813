"""What batched, ragged and gathered problems change in a Hopper kernel."""

from collections.abc import Iterator
from dataclasses import replace

from ....recipe.model import Recipe
from ....targets import Backend, Target
from ...plan import Plan
from ...problem import route_of
from . import narrow_tiles
from .operands import Loader


def routed(recipe: Recipe, loader: Loader) -> Loader:
    route = route_of(recipe, loader.name)
    k_major = route.k_major(loader.k_major)
    return replace(loader, route=route, k_major=k_major, transposed=k_major != loader.k_major)


def problem_rules(recipe: Recipe, plan: Plan) -> dict[str, bool]:
    return {
        "blocks cannot share gathered rows": not recipe.gather or plan.cluster_n == 1,
        "a ragged K cannot be split": recipe.problem != "ragged_k" or not plan.split_k,
    }


def roles(recipe: Recipe, target: Target, backend: Backend) -> list[list[Plan]]:
    dense = narrow_tiles.roles(recipe, target, backend)
    if recipe.problem == "ragged_k":  # M is a side of the weights there, and never a few tokens
        dense = [[shape for shape in role if shape.tile_m > 32] for role in dense]
    return [[_suited(recipe, shape) for shape in role] for role in dense]


def shapes(recipe: Recipe, target: Target, backend: Backend) -> Iterator[Plan]:
    return (_suited(recipe, shape) for shape in narrow_tiles.shapes(recipe, target, backend))


def _suited(recipe: Recipe, shape: Plan) -> Plan:
    """The nearest shape to a dense one that keeps the problem's rules."""
    if recipe.problem == "ragged_k":
        return replace(shape, split_k=False)
    if recipe.problem == "ragged_m":  # a pair along M would round each expert's rows up to two tiles
        return replace(shape, cluster_m=1, cluster_n=1, group_m=shape.group_m * shape.cluster_m)
    return replace(shape, cluster_n=1) if recipe.gather else shape
