"""The reference of a chain. Each step's results are rounded to their dtypes, and their gradients are not."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..recipe.chain import Chain, Step
from ..recipe.graph import graph_of
from ..recipe.signature import signature_of
from ..runtime.autocast import autocast
from ..runtime.schedule import Schedule
from .function import reference_function, tracked_outputs
from .gradients import StraightThrough, WithGradients, widened


def chain_reference(
    chain: Chain,
    arithmetic: Callable[[Step], WithGradients] = lambda step: WithGradients(),
    passed_on: Callable[[str, Tensor], Tensor] = lambda name, result: result,
) -> Callable[..., Any]:
    """A check may choose how each step's gradient is computed, and what later steps get for each result."""
    graph = graph_of(chain)

    def reference(*args: Any, **kwargs: Any) -> Any:
        given = autocast(graph.arguments, graph.bind(args, kwargs))
        values = {argument.name: value for argument, value in zip(graph.arguments, given, strict=True)}
        wanted = (name for name, each in values.items() if isinstance(each, Tensor) and each.requires_grad)
        tracked = {name: widened(values[name]) for name in wanted if torch.is_grad_enabled()}  # in autograd's graph
        for step in chain.steps:
            call, kept = step.calls[-1], {*values, *(name for call in step.calls for name in call.results)}
            with torch.no_grad():
                Schedule(step.calls, {call.function: _Reference(step)}, kept).run(values)
            values |= {name: passed_on(name, values[name]) for name in step.results}
            if not tracked.keys().isdisjoint(call.arguments):
                named = {name: tracked.get(value, values[value]) for name, value in step.given.items()}
                reals = tracked_outputs(step.recipe, named, [values[name] for name in step.results], arithmetic(step))
                for name, real in zip(step.results, reals, strict=True):
                    tracked |= {} if real is None else {name: StraightThrough.apply(real, widened(values[name]))}
        results = [
            StraightThrough.apply(tracked[name], values[name]) if name in tracked else values[name]
            for name in graph.results
        ]
        return results[0] if len(results) == 1 else tuple(results)

    reference.__name__ = reference.__qualname__ = chain.name
    reference.__doc__ = chain.doc
    return reference


class _Reference:
    def __init__(self, step: Step) -> None:
        self._step, self.signature = step, signature_of(step.recipe)

    def run(self, values: tuple[Any, ...], out: Any = None) -> Any:
        return reference_function(self._step.recipe)(**dict(zip(self._step.arguments, values, strict=True)))
