"""Records a graph's call for autograd, and runs its backward pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from .autograd import is_traced, tag_compile_caches
from .graph import Graph, pruned
from .schedule import Kernel, Schedule


class _Passes:
    """The calls for one choice of arguments that need a gradient."""

    def __init__(self, graph: Graph, kernels: Mapping[str, Kernel], needs: Sequence[bool]) -> None:
        assert graph.backward
        self.graph, self.needs, self.incoming = graph, needs, graph.backward.incoming
        self.outgoing = [name * need for name, need in zip(graph.backward.outgoing, needs, strict=True)]
        wanted = {name for name in self.outgoing if name}
        backward, self.read = pruned(graph.backward.backward, wanted)
        self.saved = sorted(self.read.difference(self.incoming))
        forward, _ = pruned(graph.backward.forward, [*graph.results, *self.saved])
        self.forward = Schedule(forward, kernels, {*graph.results, *self.saved})
        private = {name for call in forward if not call.is_glue for name in call.results}
        private -= {*graph.results, *(name for call in forward if call.is_glue for name in call.reads)}
        self.backward = Schedule(backward, kernels, wanted, private)
        # An unused result's gradient need not be allocated, if every kernel that reads it has a default for it.
        self.required = wanted | {
            name
            for call in backward
            for at, name in enumerate(call.arguments)
            if call.is_glue or not kernels[call.function].signature.arguments[at].default
        }


class Recorder:
    """Calls a graph with gradients. `kernels` holds the functions that it names."""

    def __init__(self, graph: Graph, kernels: Mapping[str, Kernel]) -> None:
        self._graph, self._kernels = graph, kernels
        self._passes: dict[tuple[bool, ...], _Passes] = {}

    def __call__(self, values: Sequence[Any]) -> Any:
        graph = self._graph
        assert graph.backward
        needs = tuple(isinstance(value, torch.Tensor) and value.requires_grad for value in values)
        if needs not in self._passes:
            for argument, need, why in zip(graph.arguments, needs, graph.backward.refusals, strict=True):
                if need and why:
                    raise RuntimeError(f"{graph.name} has no gradient for `{argument.name}`: {why}. Detach it.")
            self._passes[needs] = _Passes(graph, self._kernels, needs)
        if is_traced():
            tag_compile_caches(graph.name, (graph, [self._kernels[name].signature for name in graph.kernels]))
        return _Recorded.apply(self._passes[needs], *values)


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: _Passes, *given: Any) -> Any:
        graph = passes.graph
        values = {argument.name: value for argument, value in zip(graph.arguments, given, strict=True)}
        passes.forward.run(values)
        results = tuple(values[name] for name in graph.results)
        ctx.passes = passes
        ctx.tensors = [name for name in passes.saved if isinstance(values[name], torch.Tensor)]
        ctx.numbers = {name: values[name] for name in passes.saved if name not in ctx.tensors}
        ctx.save_for_backward(*(values[name] for name in ctx.tensors))
        ctx.results = [_like(result) for result in results]
        ctx.arguments = [_like(value) if need else None for value, need in zip(given, passes.needs, strict=True)]
        ctx.set_materialize_grads(False)
        return results[0] if len(results) == 1 else results

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        passes: _Passes = ctx.passes
        values = ctx.numbers | dict(zip(ctx.tensors, ctx.saved_tensors, strict=True))
        last_time = not is_traced() and not torch._C._autograd._get_current_graph_task_keep_graph()
        if last_time:
            ctx.maybe_clear_saved_tensors()
        for name, gradient, like in zip(passes.incoming, gradients, ctx.results, strict=True):
            if name in passes.read and gradient is None:
                values[name] = torch.zeros(**like) if name in passes.required else None
            elif name in passes.read and gradient is not None:
                values[name] = gradient.contiguous()  # that of a sum is one expanded number
        passes.backward.run(values, in_place=last_time)
        pairs = zip(passes.outgoing, ctx.arguments, strict=True)
        return (None, *(values[name] if name else like and torch.zeros(**like) for name, like in pairs))


def _like(tensor: torch.Tensor) -> dict[str, Any]:
    return {"size": tensor.shape, "dtype": tensor.dtype, "device": tensor.device}
