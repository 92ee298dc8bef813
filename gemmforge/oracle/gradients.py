"""The reference's values as PyTorch's autograd sees them, in float64. It shares no rule with derived kernels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..dtypes import Dtype
from ..epilogue import ir
from . import maths
from .evaluate import Arithmetic, Float64

_EXACT = Float64()
_ON_WHOLE_NUMBERS = ("floordiv", "philox", "to_int", "shift_left", "shift_right")
# Where the form in `maths` has a kink of its own, or takes only integers.
_DIFFERENTIABLE: dict[str, Callable[..., Tensor]] = {
    **{op: each for op, each in maths.POINTWISE.items() if op not in _ON_WHOLE_NUMBERS and "bitwise" not in op},
    "relu": torch.relu,
    "softplus": lambda x: torch.logaddexp(x, torch.zeros_like(x)),
    "mod": lambda x, y: torch.where(y == 0, 0, torch.remainder(x, torch.where(y == 0, 1, y))),
}


class StraightThrough(torch.autograd.Function):
    """Has the second argument's value, and the first one's gradient."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, value: Tensor) -> Tensor:
        ctx.shape = source.shape
        ctx.set_materialize_grads(False)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, None]:
        return None if gradient is None else widened(gradient).sum_to_size(ctx.shape), None


def widened(x: Tensor) -> Tensor:
    return (x.float() if x.element_size() == 1 else x).double()


class Tracked(NamedTuple):
    """A value, and the same numbers in autograd's graph. An integer has those too, since `cast` passes gradients."""

    value: Tensor
    graph: Tensor | None

    @property
    def real(self) -> Tensor:
        return self.value.double() if self.graph is None else self.graph


class WithGradients(Arithmetic[Tracked]):
    def product(self, acc: Tensor) -> Tracked:
        return self.given(acc)

    def given(self, x: Tensor) -> Tracked:
        return Tracked(x.detach(), x if x.requires_grad else None)

    def move(self, how: Callable[..., Tensor], *values: Tracked) -> Tracked:
        return _tracked(how(*(each.value for each in values)), how, values)

    def pointwise(self, op: str, *values: Tracked) -> Tracked:
        value = _EXACT.pointwise(op, *(each.value for each in values))
        if op == "where":
            return _tracked(value, lambda x, y: torch.where(values[0].value, x, y), values[1:])
        return _tracked(value, _DIFFERENTIABLE[op], values) if op in _DIFFERENTIABLE else Tracked(value, None)

    def clamp(self, op: str, x: Tracked, bound: Tracked) -> Tracked:
        how = torch.clamp_min if op == "maximum" else torch.clamp_max
        return _tracked(_EXACT.pointwise(op, x.value, bound.value), how, (x, bound))

    def reduce(self, op: str, x: Tracked, size: int) -> Tracked:
        return _tracked(_EXACT.reduce(op, x.value, size), lambda real: _EXACT.reduce(op, real, size), [x])

    def lookup(self, table: Tensor, indices: Sequence[Tracked]) -> Tracked:
        return self.given(_EXACT.lookup(table, [index.value for index in indices]))

    def cast(self, x: Tracked, dtype: Dtype) -> Tracked:
        return _tracked(_EXACT.cast(x.value, dtype), lambda real: real, [x])

    def deciding(self, node: ir.Node, x: Tracked, args: Sequence[Tracked]) -> Tracked:
        return _tracked(_EXACT.deciding(node, x.value, ()), lambda real: real, [x])


def _tracked(value: Tensor, how: Callable[..., Tensor], args: Sequence[Tracked]) -> Tracked:
    if value.dtype == torch.bool or all(arg.graph is None for arg in args):
        return Tracked(value, None)
    return Tracked(value, StraightThrough.apply(how(*(arg.real for arg in args)), value.double()))
