"""What follows a reduction over whole rows or columns.

Tiles leave partial results in a workspace. The same binary is then launched again, once for each phase, to finish
vectors instead. A few lanes take one element of a vector, and add up its partial results in a fixed order.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from ...dtypes import F32, I32, I64, Dtype
from ...epilogue import ir
from ...epilogue.ops import REDUCTIONS
from ...epilogue.totals import is_full
from ...recipe.model import Output, Recipe
from ...runtime.shapes import Argument, Dim
from .arithmetic import PointwiseBuilder, bounds_of
from .reads import INDEX, Reads
from .values import ACCUMULATOR, Piece, TensorChunk, Value

OFFSETS = TensorChunk("offsets", I32, "i32", 1)

Element = Callable[[Value], Value]  # one of a reduction's arguments, from its place


class Partials(NamedTuple):
    """What the tiles leave of one total, for one piece of one weight."""

    values: TensorChunk
    positions: TensorChunk | None  # for argmax and argmin
    piece: Piece
    rows: Fraction  # of the product, that one partial result covers
    cols: Fraction
    weight: str  # whose width the columns count


@dataclass(frozen=True)
class VectorStore:
    tensor: TensorChunk
    value: Value
    index: tuple[Value, ...]


@dataclass
class Job:
    """The vectors of one length that one phase makes."""

    phase: int
    length: Dim
    count: Value
    stores: list[VectorStore] = field(default_factory=list)

    @property
    def lanes(self) -> int:
        """That share one element. A single number is the longest reduction, and has a warp to itself."""
        return 16 if self.length.axis else 32

    @property
    def values(self) -> list[Value]:
        return ir.in_order([self.count, *(root for store in self.stores for root in (store.value, *store.index))])


@dataclass(frozen=True, eq=False)
class Finish:
    jobs: Sequence[Job] = ()
    workspace: tuple[Argument, ...] = ()
    names: Mapping[Value, str] = field(default_factory=dict)

    @cached_property
    def values(self) -> list[Value]:
        return list(dict.fromkeys(value for job in self.jobs for value in job.values))

    @property
    def stores(self) -> list[VectorStore]:
        return [store for job in self.jobs for store in job.stores]


class Workspace:
    """Names the tensors that a call allocates for itself."""

    def __init__(self, recipe: Recipe) -> None:
        self._batch = (Dim("e"),) * recipe.stacks_outputs
        self.tensors: list[Argument] = []

    def add(self, value: Value, *dims: Dim) -> TensorChunk:
        dtype = F32 if value.register == "f32" else I64
        # No name of a recipe has a space.
        tensor = Argument(f"workspace {len(self.tensors)}", (dtype.torch_name,), (*self._batch, *dims))
        self.tensors.append(tensor)
        return TensorChunk(tensor.name, dtype, dtype.name, len(tensor.dims), written=True, workspace=True)


def lower_finish(
    recipe: Recipe, make: PointwiseBuilder, partials: Mapping[ir.Node, list[Partials]], workspace: Workspace
) -> Finish:
    outputs = [output for output in recipe.outputs if not is_full(recipe.program.results[output.name])]
    lowering = _Finishing(recipe, make, partials, workspace)
    for output in outputs:
        lowering.store_output(output)
    jobs = sorted(lowering.jobs.values(), key=lambda job: job.phase)
    return Finish(jobs, tuple(workspace.tensors), lowering.names)


class _Finishing:
    """A vector is a function of a position, so splits, joins and broadcasts only move that."""

    def __init__(
        self, recipe: Recipe, make: PointwiseBuilder, partials: Mapping[ir.Node, list[Partials]], workspace: Workspace
    ) -> None:
        self.recipe, self.make, self.partials, self.workspace = recipe, make, partials, workspace
        self.reads, self.deciding = Reads(recipe, make), recipe.deciding_values()
        self.jobs: dict[tuple[int, Dim], Job] = {}
        self.names: dict[Value, str] = {}
        self.done: dict[tuple[ir.Node, Value], Value] = {}
        self.kept: dict[ir.Node, TensorChunk] = {}
        self.element = make.make("element", "i32", domain=ACCUMULATOR, varies=(True, False), bounds=INDEX)
        self.step = make.make("step", "i32", domain=ACCUMULATOR, varies=(False, True), bounds=INDEX)
        self.batch = [self.reads.batch()] * recipe.stacks_outputs
        self.phases: dict[ir.Node, int] = {}
        for node in ir.in_order(recipe.program.results.values()):
            earlier = (self.phases[arg] + self._is_kept(arg, node) for arg in node.args)
            self.phases[node] = 0 if is_full(node) else max([isinstance(node, ir.Total | ir.Reduce), *earlier])

    def store_output(self, output: Output) -> None:
        node, make = self.recipe.program.results[output.name], self.make
        value = make.encode(self._value(node, self.element), output.dtype)
        index = [self._destination(output)] if node.shape.rows else [self.element] * bool(node.shape.cols)
        storage, rank = make.storage(output.dtype), len(self.batch) + len(index)
        tensor = TensorChunk(output.name, output.dtype, storage, rank, written=True)
        self._job(node).stores.append(VectorStore(tensor, value, (*self.batch, *index)))

    def _is_kept(self, arg: ir.Node, user: ir.Node) -> bool:
        """Whether an earlier phase stores it, since each of its elements takes a loop and the user needs many."""
        many = isinstance(user, ir.Total | ir.Reduce) or (arg.shape == ir.Shape() != user.shape)
        return many and self.phases[arg] > 0

    def _job(self, node: ir.Node) -> Job:
        extent = node.shape.rows or node.shape.cols
        length = Dim.spanning("m" if node.shape.rows else "n", extent.span, extent.part) if extent else Dim()
        phase = max(1, self.phases[node])
        return self.jobs.setdefault((phase, length), Job(phase, length, self._length(node)))

    def _length(self, node: ir.Node) -> Value:
        if node.shape.rows:
            return self.reads.count(self.reads.size(0), node.shape.rows.span)
        return self._width(node.shape.cols) if node.shape.cols else self.make.constant(1)

    def _width(self, cols: ir.Extent) -> Value:
        parts = [cols.part] if cols.part else self.recipe.b.parts or [""]
        counts = [self.reads.count(self.reads.size(1, part), cols.span) for part in parts]
        return functools.reduce(lambda x, y: self.make.make("add", "i32", x, y, bounds=x.bounds), counts)

    def _destination(self, output: Output) -> Value:
        make, row = self.make, self.element
        if output.scatter:
            row = self.reads.input(self.recipe.input(output.scatter), [row], self._expert, Piece())
        elif self.recipe.scatter:
            row = make.make("listed_row", "i32", row, bounds=bounds_of(I32))
        if self.recipe.problem == "ragged_m":
            row = make.apply("where", make.apply("lt", self._expert, self._experts), row, -1)
        return row

    @cached_property
    def _experts(self) -> Value:
        return self.make.make("size", "i32", detail="e", bounds=INDEX)

    @cached_property
    def _expert(self) -> Value:
        """Under `ragged_m` a row belongs to the first expert whose offset lies past it, if there is one."""
        make = self.make
        if self.recipe.problem != "ragged_m":
            return self.reads.batch()
        owns = make.apply("gt", self.reads.stored(OFFSETS, [self.step]), self.element)
        return self._loop("amin", self._experts, lambda at: make.apply("where", owns, at, int(I32.highest)))

    def _value(self, root: ir.Node, position: Value) -> Value:
        """Without recursion along pointwise chains, which may be long."""
        pending = [(root, position)]
        while pending:
            node, at = pending[-1]
            requests = self._requests(node, at)
            if missing := [request for request in requests if request not in self.done]:
                pending += missing[::-1]
                continue
            value = self.done[pending.pop()] = self._build(node, at, [self.done[each] for each in requests])
            if name := self.recipe.program.names.get(node):
                self.names[value] = name
        return self.done[root, position]

    def _requests(self, node: ir.Node, at: Value) -> list[tuple[ir.Node, Value]]:
        apply = self.make.apply
        match node:
            case ir.Total() | ir.Reduce():
                return []
            case ir.Broadcast():
                at = apply("floordiv", at, node.times)
            case ir.Part():
                assert node.shape.cols
                at = self.reads.after_earlier_parts(at, node.shape.cols.part, node.shape.cols.span)
            case ir.Split():
                run = self._length(node) if node.group.chunked else node.group.run
                first = apply("add", apply("mul", apply("floordiv", at, run), node.group.size), node.member)
                at = apply("add", apply("mul", first, run), apply("mod", at, run))
            case ir.Join():
                run = self._run(node)
                first = apply("floordiv", apply("floordiv", at, run), node.group.size)
                at = apply("add", apply("mul", first, run), apply("mod", at, run))
        return [(arg, at) for arg in node.args if not self._is_kept(arg, node)]

    def _run(self, node: ir.Join) -> Value | int:
        return (
            self.make.apply("floordiv", self._length(node), node.group.size) if node.group.chunked else node.group.run
        )

    def _build(self, node: ir.Node, at: Value, made: list[Value]) -> Value:
        make = self.make
        if isinstance(node, ir.Total | ir.Reduce):
            return self._reduction(node, at)
        rest = iter(made)
        args = [self._kept(arg, at) if self._is_kept(arg, node) else next(rest) for arg in node.args]
        match node:
            case ir.Constant():
                return self.reads.constant(node.kind, node.value)
            case ir.Read():
                index = args if node.input.table else [at] * (node.shape != ir.Shape())
                return self.reads.input(node.input, index, self._expert, Piece())
            case ir.Coordinate():
                return at
            case ir.Batch():
                return self.batch[0] if self.batch else make.constant(0)
            case ir.Pointwise():
                return self._apply(node, node.op, *args)
            case ir.Cast():
                return make.cast(args[0], node.dtype)
            case ir.Join():
                member = make.apply("mod", make.apply("floordiv", at, self._run(node)), node.group.size)
                for number, arg in enumerate(args[1:], 1):
                    args[0] = make.apply("where", make.apply("eq", member, number), arg, args[0])
        return args[0]

    def _apply(self, node: ir.Node, op: str, *args: Value) -> Value:
        return self.make.apply_exactly(op, *args) if node in self.deciding else self.make.apply(op, *args)

    def _kept(self, node: ir.Node, at: Value) -> Value:
        scalar = node.shape == ir.Shape()
        if node not in self.kept:
            value, job = self._value(node, self.element), self._job(node)
            tensor = self.kept[node] = self.workspace.add(value, *[job.length] * (not scalar))
            index = (*self.batch, *[self.element] * (not scalar))
            job.stores.append(VectorStore(tensor, self.make.encode(value, tensor.dtype), index))
        stored = self.reads.stored(self.kept[node], [*self.batch, *[at] * (not scalar)])
        return self.make.apply("ne", stored, 0) if node.kind == "bool" else stored

    def _reduction(self, node: ir.Total | ir.Reduce, at: Value) -> Value:
        make, (arg,) = self.make, node.args
        if node in self.partials:
            assert isinstance(node, ir.Total)
            return self._of_partials(node, at)
        first, count = make.constant(0), self._length(arg)
        if isinstance(node, ir.Reduce):
            first = make.apply("mul", at, node.group.size)
            count = make.apply("minimum", make.apply("sub", count, first), node.group.size)

        def element(step: Value) -> Value:
            place = make.apply("add", step, first)
            return self._kept(arg, place) if self._is_kept(arg, node) else self._value(arg, place)

        # Groups may differ in length, and lanes leave a loop together.
        steps = make.constant(node.group.size) if isinstance(node, ir.Reduce) else count
        return self._combined(node, [_Source(steps, count, element, lambda step: step)], count)

    def _of_partials(self, node: ir.Total, at: Value) -> Value:
        make, reads, shape = self.make, self.reads, node.args[0].shape
        assert shape.rows and shape.cols

        def source(each: Partials, place: Value) -> _Source:
            def read(tensor: TensorChunk | None, step: Value) -> Value:
                assert tensor
                return reads.stored(tensor, [*self.batch, *((place, step) if node.axis == "n" else (step, place))])

            size, span = (reads.size(1, each.weight), each.cols) if node.axis == "n" else (reads.size(0), each.rows)
            count = reads.count(size, span)
            return _Source(count, count, functools.partial(read, each.values), functools.partial(read, each.positions))

        if node.axis == "n":
            return self._combined(node, [source(each, at) for each in self.partials[node]], self._width(shape.cols))
        # Each piece has its own columns.
        result, rows = None, reads.count(reads.size(0), shape.rows.span)
        for each in sorted(self.partials[node], key=self._column_order):
            first = make.apply("mul", reads.count(reads.size(1, each.weight), each.cols), each.piece.number)
            first = reads.after_earlier_parts(first, each.piece.part, shape.cols.span)
            own = self._combined(node, [source(each, make.apply("sub", at, first))], rows)
            result = own if result is None else make.apply("where", make.apply("ge", at, first), own, result)
        assert result
        return result

    def _column_order(self, each: Partials) -> tuple[int, int]:
        return self.recipe.b.parts.index(each.piece.part) if each.piece.part else 0, each.piece.number

    def _combined(self, node: ir.Total | ir.Reduce, sources: list["_Source"], length: Value) -> Value:
        """`length` is what a mean divides by."""
        make = self.make

        def over(op: str, of: Callable[["_Source", Value], Value]) -> Value:
            totals = (self._loop(op, each.steps, functools.partial(of, each), each.count) for each in sources)
            return functools.reduce(functools.partial(make.apply, REDUCTIONS[op].combiner), totals)

        if node.op in ("argmax", "argmin"):
            extreme = over(f"a{node.op[3:]}", lambda each, step: each.value(step))

            def place_if_it_wins(each: _Source, step: Value) -> Value:
                x = each.value(step)
                wins = make.apply("eq", x, extreme)
                wins = make.apply("either", wins, make.apply("ne", x, x)) if x.register == "f32" else wins
                return make.apply("where", wins, each.position(step), int(I32.highest))

            return over("amin", place_if_it_wins)
        result = over(REDUCTIONS[node.op].base or node.op, lambda each, step: each.value(step))
        if node.op == "mean":
            return self._apply(node, "div", result, make.convert(length, "f32"))
        if node.op == "logsumexp":
            peak = make.apply("where", make.apply("eq", make.apply("abs", result), math.inf), 0.0, result)
            total = over("sum", lambda each, step: make.apply("exp", make.apply("sub", each.value(step), peak)))
            return make.apply("add", make.apply("log", total), peak)
        return result

    def _loop(self, op: str, steps: Value, element: Element, count: Value | None = None) -> Value:
        make, reduction = self.make, REDUCTIONS[op]
        x = element(self.step)
        assert reduction.identity
        dtype: Dtype = F32 if x.register == "f32" else I64
        if dtype is I64:
            x, identity = make.convert(x, "i64"), make.constant(int(reduction.identity(*bounds_of(I64))), "i64")
        else:
            identity = make.constant(float(reduction.identity(-math.inf, math.inf)))
        bounds = bounds_of(I64) if dtype is I64 else (0, 0)
        inside = make.apply("lt", self.step, count or steps)
        masked = make.make("where", x.register, inside, x, identity, bounds=bounds)
        arguments = (masked, make.convert(steps, "i32"), identity)
        return make.make(
            "total",
            x.register,
            *arguments,
            detail=reduction.combiner,
            domain=ACCUMULATOR,
            varies=(True, False),
            bounds=bounds,
        )


@dataclass(frozen=True)
class _Source:
    """Some of a reduction's elements."""

    steps: Value  # at least `count`, and the same for every element of the result
    count: Value
    value: Element
    position: Element
