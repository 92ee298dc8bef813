"""The reference of a chain. Each step's results are rounded to their dtypes, and their gradients are not."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..recipe.chain import Chain
from ..recipe.graph import graph_of
from ..recipe.model import Recipe
from ..recipe.signature import signature_of
from ..runtime.autocast import autocast
from ..runtime.schedule import Schedule
from .function import reference_function, tracked_outputs
from .gradients import StraightThrough, widened


def chain_reference(chain: Chain) -> Callable[..., Any]:
    graph = graph_of(chain)

    def reference(*args: Any, **kwargs: Any) -> Any:
        values = autocast(graph.arguments, graph.bind(args, kwargs))
        tracked = {id(each): widened(each) for each in values if isinstance(each, Tensor) and each.requires_grad}
        steps = {recipe.name: _Step(recipe, tracked) for recipe in chain.recipes}
        named = {argument.name: value for argument, value in zip(graph.arguments, values, strict=True)}
        # Every value is kept, so that no two share an id.
        Schedule(graph.calls, steps, {*named, *(name for call in graph.calls for name in call.results)}).run(named)
        results = [named[name] for name in graph.results]
        results = [StraightThrough.apply(tracked[id(each)], each) if id(each) in tracked else each for each in results]
        return results[0] if len(results) == 1 else tuple(results)

    reference.__name__ = reference.__qualname__ = chain.name
    reference.__doc__ = chain.doc
    return reference


class _Step:
    """`tracked` has, by id, each tensor that needs a gradient, as it is in autograd's graph."""

    def __init__(self, recipe: Recipe, tracked: dict[int, Tensor]) -> None:
        self._recipe, self._tracked, self.signature = recipe, tracked, signature_of(recipe)

    def run(self, values: tuple[Any, ...], out: Any = None) -> Any:
        named = {argument.name: value for argument, value in zip(self.signature.arguments, values, strict=True)}
        with torch.no_grad():
            found = reference_function(self._recipe)(**named)
        if torch.is_grad_enabled() and any(id(value) in self._tracked for value in values):
            results = [found] if isinstance(found, Tensor) else found
            named = {name: self._tracked.get(id(value), value) for name, value in named.items()}
            for result, real in zip(results, tracked_outputs(self._recipe, named, results), strict=True):
                self._tracked |= {} if real is None else {id(result): real}
        return found
