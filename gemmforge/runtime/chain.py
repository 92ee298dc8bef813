"""The function that a chain becomes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .autocast import autocast
from .autograd import is_traced, needs_gradient, tag_compile_caches, tensors_among
from .backward import Recorder
from .distributed import has_dtensor, on_shards
from .graph import Graph
from .schedule import Kernel, Schedule


class ChainFunction:
    """`kernels` holds the functions that the graph names."""

    def __init__(self, graph: Graph, kernels: Mapping[str, Kernel]) -> None:
        self.graph, self.kernels = graph, kernels
        self.__name__, self.__doc__ = graph.name, graph.docstring
        self.operator: Callable[..., Any] | None = None  # set by `ops.register`
        self._names = [argument.name for argument in graph.arguments]
        self._schedule = Schedule(graph.calls, kernels, graph.results)
        self._recorder = Recorder(graph, kernels) if graph.backward else None

    @property
    def __signature__(self) -> inspect.Signature:
        return self.graph.for_inspect()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(self.graph.bind(args, kwargs))

    def run(self, values: tuple[Any, ...]) -> Any:
        graph = self.graph
        if is_dynamo_compiling() or torch._C._is_any_autocast_enabled():
            values = autocast(graph.arguments, values)
        if has_dtensor(values):
            return on_shards(graph.name, graph.arguments, graph.divisions, self.run, values)
        return self.operator(*values) if is_dynamo_compiling() and self.operator else self.run_locally(values)

    def run_locally(self, values: Sequence[Any]) -> Any:
        graph = self.graph
        if is_traced():
            tag_compile_caches(graph.name, graph.calls)
        if self._recorder and needs_gradient(graph.name, tensors_among(values), has_out=False):
            return self._recorder(values)
        named = dict(zip(self._names, values, strict=True))
        self._schedule.run(named)
        return named[graph.results[0]] if len(graph.results) == 1 else tuple([named[name] for name in graph.results])

    def __deepcopy__(self, memo: dict[int, Any]) -> "ChainFunction":
        return self

    def __repr__(self) -> str:
        return f"<chain {self.__name__}{self.__signature__}>"
