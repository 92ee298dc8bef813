"""Walks the IR over one part of a call. The reference computes with tensors, the verifier with intervals."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor

from ..dtypes import Dtype, Kind
from ..epilogue import ir
from ..epilogue.fold import to_f32
from ..epilogue.totals import is_full, totals_of_tiles
from ..recipe.model import Output
from ..recipe.widths import first_column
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

    def clamp(self, op: str, x: Value, bound: Value) -> Value:
        """A maximum or minimum that was written as a clamp, which differs only in its gradient."""
        return self.pointwise(op, x, bound)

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


def evaluate_product(
    call: ReferenceCall,
    product: ProductPart,
    accumulator: Callable[[ProductPart], Value],
    arithmetic: Arithmetic[Value],
) -> Iterator[tuple[Output, ProductPart, Value]]:
    """Each output's value, rounded to its dtype: part by part, or once for the product if it follows a total."""
    results = call.recipe.program.results
    full = [output for output in call.recipe.outputs if is_full(results[output.name])]
    totals: dict[ir.Node, list[Value]] = {total: [] for total in totals_of_tiles(results)}
    for part in call.parts(product):
        values = evaluate(call, part, [*(results[each.name] for each in full), *totals], accumulator(part), arithmetic)
        for output in full:
            yield output, part, arithmetic.cast(values[results[output.name]], output.dtype)
        for total, pieces in totals.items():
            pieces.append(values[total])
    rest = [output for output in call.recipe.outputs if output not in full]
    if not rest:
        return
    known = {total: arithmetic.move(lambda *rows: torch.cat(rows), *pieces) for total, pieces in totals.items()}
    values = evaluate(call, product, [results[output.name] for output in rest], None, arithmetic, known)
    for output in rest:
        yield output, product, arithmetic.cast(values[results[output.name]], output.dtype)


def evaluate(
    call: ReferenceCall,
    part: ProductPart,
    roots: Sequence[ir.Node],
    acc: Value | None,
    arithmetic: Arithmetic[Value],
    known: Mapping[ir.Node, Value] = {},
) -> dict[ir.Node, Value]:
    """With `known` totals, the values that have both axes are left out."""
    nodes = [node for node in ir.in_order(roots) if node not in known and not (known and is_full(node))]
    uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    deciding = call.recipe.deciding_values()
    values = dict(known)
    for node in nodes:
        args = [values[arg] for arg in node.args]
        is_acc = isinstance(node, ir.Acc)
        values[node] = acc if is_acc and acc is not None else _node(node, args, call, part, arithmetic)
        if node in deciding:
            values[node] = arithmetic.deciding(node, values[node], args)
        for arg in node.args:
            uses[arg] -= 1
            if not uses[arg]:
                del values[arg]
    return values


def _total(
    op: str, x: Value, shape: tuple[int, int], kind: Kind, arithmetic: Arithmetic[Value], device: torch.device
) -> Value:
    """Along the last dimension."""
    rows, length = shape
    if not length:
        empty = torch.zeros(rows, 0, dtype=KIND_TYPES[kind], device=device)
        return arithmetic.given(maths.total_of_nothing(op, empty))
    if op not in ("argmax", "argmin"):
        return arithmetic.reduce(op, x, length)
    wins = arithmetic.pointwise("eq", x, arithmetic.reduce(f"a{op[3:]}", x, length))
    if kind == "float":
        wins = arithmetic.pointwise("either", wins, arithmetic.pointwise("ne", x, x))
    places = torch.arange(length, device=device).expand(shape)
    candidates = arithmetic.pointwise(
        "where", wins, *map(arithmetic.given, (places, torch.full_like(places, length - 1)))
    )
    return arithmetic.reduce("amin", candidates, length)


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
        case ir.Pointwise() if node in call.recipe.program.clamps:
            return arithmetic.clamp(node.op, *args)
        case ir.Pointwise():
            return arithmetic.pointwise(node.op, *args)
        case ir.Cast():
            return arithmetic.cast(args[0], node.dtype)
        case ir.Join():
            width = cols // node.group.size
            run = (width or 1) if node.group.chunked else node.group.run
            members = (arithmetic.move(lambda x: x.expand(rows, width), arg) for arg in args)
            return arithmetic.move(
                lambda *xs: torch.cat([x.unflatten(1, (width // run, run)) for x in xs], 2).flatten(1), *members
            )

    whole = arithmetic.move(lambda x: x.expand(call.counts(node.args[0].shape, part)), args[0])
    match node:
        case ir.Total():
            turn = torch.t if node.axis == "m" else lambda x: x
            height, width = call.counts(node.args[0].shape, part)
            shape = (width, height) if node.axis == "m" else (height, width)
            total = _total(node.op, arithmetic.move(turn, whole), shape, node.args[0].kind, arithmetic, call.device)
            return arithmetic.move(turn, total)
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
            run = (cols or 1) if node.group.chunked else node.group.run
            return arithmetic.move(
                lambda x: x.unflatten(1, (cols // run, node.group.size, run))[:, :, node.member].flatten(1), whole
            )
    raise NotImplementedError(f"no meaning is defined for {type(node).__name__}")
