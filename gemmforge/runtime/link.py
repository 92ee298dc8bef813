"""Joins the functions of recipes to the graphs that call them."""

from collections.abc import Sequence

from . import ops
from .backward import Recorder
from .chain import ChainFunction
from .function import Function
from .graph import Graph


def link(functions: Sequence[Function], graphs: Sequence[Graph], namespace: str) -> dict[str, Function | ChainFunction]:
    """Every function and chain by name, registered as operators too."""
    kernels = {function.signature.name: function for function in functions}
    chains = [ChainFunction(graph, kernels) for graph in graphs if graph.name not in kernels]
    for graph in graphs:
        if function := kernels.get(graph.name):
            function.divisions = graph.divisions
            function.recorder = Recorder(graph, kernels) if graph.backward else None
    ops.register(functions, namespace, chains)
    return {**kernels, **{chain.__name__: chain for chain in chains}}
