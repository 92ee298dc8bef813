"""Walks the IR over one part of a call. The reference computes with tensors, the verifier with intervals."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor

from ..dtypes import Dtype
from ..epilogue import ir
from ..epilogue.fold import to_f32
from ..recipe.sizes import first_column
from . import maths
from .formats import round_to
from .problem import KIND_TYPES, ProductPart, ReferenceCall

Value = TypeVar("Value")


class Arithmetic(ABC, Generic[Value]):
    """Values have two dimensions, and one that broadcasts may have length 1."""

    @abstractmethod
    def given(self, x: Tensor) -> Value: ...

    @abstractmethod
    def move(self, how: Callable[..., Tensor], *values: Value) -> Value:
        """Applies a function that only moves elements."""

    @abstractmethod
    def pointwise(self, op: str, *values: Value) -> Value: ...

    @abstractmethod
    def reduce(self, op: str, x: Value, size: int) -> Value:
        """Over groups along the last dimension."""

    @abstractmethod
    def lookup(self, table: Tensor, indices: Sequence[Value]) -> Value: ...

    @abstractmethod
    def cast(self, x: Value, dtype: Dtype) -> Value: ...

    @abstractmethod
    def deciding(self, node: ir.Node, x: Value, args: Sequence[Value]) -> Value:
        """The value `x` of a node, as it must be where its last bit decides a result."""


class Float64(Arithmetic[Tensor]):
    def given(self, x: Tensor) -> Tensor:
        return x

    def move(self, how: Callable[..., Tensor], *values: Tensor) -> Tensor:
        return how(*values)

    def pointwise(self, op: str, *values: Tensor) -> Tensor:
        return maths.POINTWISE[op](*values)

    def reduce(self, op: str, x: Tensor, size: int) -> Tensor:
        return maths.reduce(op, x, size)

    def lookup(self, table: Tensor, indices: Sequence[Tensor]) -> Tensor:
        indices = torch.broadcast_tensors(*indices)
        if not table.numel():
            return table.new_zeros(indices[0].shape)
        clamped = [index.clamp(0, length - 1) for index, length in zip(indices, table.shape, strict=True)]
        found = table[tuple(clamped)]
        for index, inside in zip(indices, clamped, strict=True):
            found = found.masked_fill(index != inside, 0)
        return found

    def cast(self, x: Tensor, dtype: Dtype) -> Tensor:
        return round_to(x, dtype)

    def deciding(self, node: ir.Node, x: Tensor, args: Sequence[Tensor]) -> Tensor:
        return x.float().double()


def evaluate(call: ReferenceCall, part: ProductPart, acc: Value, arithmetic: Arithmetic[Value]) -> dict[str, Value]:
    """Each output's value in this part, rounded to its dtype."""
    results = call.recipe.program.results
    nodes = ir.in_order(results.values())
    uses = Counter([*results.values(), *(arg for node in nodes for arg in node.args)])
    deciding = call.recipe.deciding_values()
    values: dict[ir.Node, Value] = {}
    for node in nodes:
        args = [values[arg] for arg in node.args]
        values[node] = acc if isinstance(node, ir.Acc) else _node(node, args, call, part, arithmetic)
        if node in deciding:
            values[node] = arithmetic.deciding(node, values[node], args)
        for arg in node.args:
            uses[arg] -= 1
            if not uses[arg]:
                del values[arg]
    return {output.name: arithmetic.cast(values[results[output.name]], output.dtype) for output in call.recipe.outputs}


def _node(
    node: ir.Node, args: list[Value], call: ReferenceCall, part: ProductPart, arithmetic: Arithmetic[Value]
) -> Value:
    rows, cols = call.counts(node.shape, part)
    match node:
        case ir.Constant():
            number = to_f32(node.value) if node.kind == "float" else node.value
            return arithmetic.given(torch.full((1, 1), number, dtype=KIND_TYPES[node.kind], device=call.device))
        case ir.Read():
            data = call.input(node.input, part)
            return arithmetic.lookup(data, args) if node.input.table else arithmetic.given(data)
        case ir.Coordinate(axis="m"):
            first = part.rows_of(node.shape.rows or ir.Extent()).start
            return arithmetic.given(torch.arange(first, first + rows, device=call.device)[:, None])
        case ir.Coordinate():
            return arithmetic.given(torch.arange(cols, device=call.device)[None, :])
        case ir.Batch():
            return arithmetic.given(torch.full((1, 1), part.expert * call.stacks_outputs, device=call.device))
        case ir.Pointwise():
            return arithmetic.pointwise(node.op, *args)
        case ir.Cast():
            return arithmetic.cast(args[0], node.dtype)
        case ir.Join():
            width = cols // node.group.size
            run = width if node.group.chunked else node.group.run
            members = (arithmetic.move(lambda x: x.expand(rows, width), arg) for arg in args)
            return arithmetic.move(
                lambda *xs: torch.cat([x.unflatten(1, (-1, run)) for x in xs], 2).flatten(1), *members
            )

    whole = arithmetic.move(lambda x: x.expand(call.counts(node.args[0].shape, part)), args[0])
    match node:
        case ir.Reduce() if node.group.axis == "n":
            return arithmetic.reduce(node.op, whole, node.group.size)
        case ir.Reduce():
            reduced = arithmetic.reduce(node.op, arithmetic.move(torch.t, whole), node.group.size)
            return arithmetic.move(torch.t, reduced)
        case ir.Broadcast():
            dim, length = (0, rows) if node.axis == "m" else (1, cols)
            sources = torch.arange(length, device=call.device) // node.times
            return arithmetic.move(lambda x: x.index_select(dim, sources), whole)
        case ir.Part():
            first = first_column(call.recipe, call.size, node)
            return arithmetic.move(lambda x: x[:, first : first + cols], whole)
        case ir.Split():
            shape = (-1, node.group.size, cols if node.group.chunked else node.group.run)
            return arithmetic.move(lambda x: x.unflatten(1, shape)[:, :, node.member].flatten(1), whole)
    raise NotImplementedError(f"no meaning is defined for {type(node).__name__}")
