"""Which chains and backward passes a package can hold, given its kernels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..autodiff.derive import compound_of
from ..recipe.chain import Chain
from ..recipe.model import Recipe
from ..runtime.graph import Graph


def graphs_of(recipes: Sequence[Recipe], chains: Iterable[Chain]) -> tuple[list[Graph], list[str]]:
    """Those that say more than a recipe's signature does, by name. And notes on what is left out."""
    names, graphs, notes = {recipe.name for recipe in recipes}, [], []
    sources: list[Recipe | Chain] = [*(recipe for recipe in recipes if not recipe.derived_from), *chains]
    for source in sources:
        graph = compound_of(source).graph
        if missing := _missing(graph, names):
            what = source.name if isinstance(source, Chain) else f"the backward pass of {source.name}"
            notes.append(f"{what} is left out: it also needs {missing}")
            graph = replace(graph, backward=None)
        if not missing if isinstance(source, Chain) else graph.backward or graph.divisions:
            graphs.append(graph)
    return sorted(graphs, key=lambda graph: graph.name), notes


def _missing(graph: Graph, names: Collection[str]) -> str:
    return ", ".join(name for name in graph.kernels if name not in names)
