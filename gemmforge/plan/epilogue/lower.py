"""From the epilogue IR to the tile program.

A chunked `split` or `join` pairs columns that lie far apart, so no tile could do it in registers. Instead, the request
for one chunk is pushed down to the leaves: the accumulator becomes `parts` products with different rows of `b`, and
inputs and outputs become views of one chunk each. The weights in `parts` are pushed down in the same way.
"""

import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache

from ...dtypes import I32, I64, Kind
from ...epilogue import ir
from ...epilogue.chunks import PARTS, PIECES
from ...epilogue.ops import REDUCTIONS
from ...epilogue.parts import Segment, padded, part_of
from ...epilogue.rules import width_step
from ...errors import Unsupported
from ...recipe.model import Output, Recipe
from ...targets import Target
from ..arguments import width
from ..scheduler import problem_of
from .arithmetic import PointwiseBuilder, bounds_of, register_for, wrapped
from .runs import PLAIN, RunMismatchError, runs_from_accumulator
from .values import ACCUMULATOR, Domain, OutputStore, Piece, TensorChunk, Value

_INDEX = (0, int(I32.highest) - 1)

Request = tuple[ir.Node, Piece, Domain]


@dataclass(frozen=True, eq=False)
class TileProgram:
    parts: int
    stores: tuple[OutputStore, ...]
    names: Mapping[Value, str]
    origins: Mapping[Domain, ir.Node]  # a node that needs each domain, for errors
    scatter: bool = False  # the recipe's own, which moves every output that has no row list
    ragged: bool = False  # a tile's last rows may be another expert's, and must not be stored

    def scatters(self, output: TensorChunk) -> bool:
        return self.scatter or output.row_list is not None

    def moves(self, output: TensorChunk) -> bool:
        """Whether each of its rows has a destination, which may be none."""
        return self.ragged or self.scatters(output)

    @cached_property
    def moves_rows(self) -> bool:
        return any(self.moves(store.tensor) for store in self.stores)

    @cached_property
    def values(self) -> list[Value]:
        return ir.in_order(root for store in self.stores for root in (store.value, *store.index))

    @property
    def segments(self) -> int:
        return self.stores[-1].segment + 1

    @cached_property
    def domains(self) -> list[Domain]:
        used = {value.domain for value in self.values if value.domain} | {store.domain for store in self.stores}
        return sorted(used | {ACCUMULATOR})

    @property
    def combiners(self) -> list[str]:
        """The functions that its reductions combine with. An interleaved split is a sum."""
        return list(dict.fromkeys([*(value.detail[1] for value in self.values if value.op == "reduce"), "add"]))

    def granule(self, axis: int) -> int:
        """The fewest accumulator rows, or columns of a part, that hold whole elements of every value."""
        return math.lcm(*(domain.period(axis).numerator for domain in self.domains))


class _ChunkMismatch(Exception):
    """This number of parts or pieces does not suit a node."""


def converts_fp8(target: Target) -> bool:
    """Whether its kernels convert fp8 by an instruction. Elsewhere it travels as bytes, and is decoded in software."""
    return target.fp8 and target.vendor == "nvidia"


@lru_cache(maxsize=64)
def lower(recipe: Recipe, target: Target) -> TileProgram:
    position = recipe.position("epilogue")
    for chunks in PARTS:
        try:
            return _Lowering(recipe, target, chunks).program()
        except _ChunkMismatch as error:
            position = error.args[0]
        except RunMismatchError as error:
            raise Unsupported(
                error.args[0],
                "this value's columns come from splits or joins whose runs do not fit together",
                "Undo one split or join `within` runs before the next, and give values that meet the same one.",
            ) from None
    raise Unsupported(
        position,
        "this value combines columns of the product that no tile holds together",
        "Give the groups of the splits and joins that meet here the same order, or store the values apart.",
    )


class _Lowering:
    def __init__(self, recipe: Recipe, target: Target, chunks: int) -> None:
        self.recipe = recipe
        self.chunks = chunks  # of each weight
        self.make = PointwiseBuilder(converts_fp8(target))
        self.deciding = recipe.deciding_values()
        self.runs = runs_from_accumulator(ir.in_order(recipe.program.results.values()))
        self.names: dict[Value, str] = {}
        self.origins: dict[Domain, ir.Node] = {}
        # Of the segment that is being lowered. Without `parts` there is one, whose weight has no name.
        self.weights: Segment = ("",)
        self.done: dict[Request, Value] = {}
        self.n_multiple = 1

    def program(self) -> TileProgram:
        stores = []
        for number, weights in enumerate(padded(self.recipe.segments) or [self.weights]):
            self.weights, self.done = weights, {}
            rules = (rule for rule in self.recipe.program.multiples if rule.extent.part in weights)
            self.n_multiple = width_step(rule for rule in rules if rule.extent.group == 1)
            for output in self.recipe.outputs:
                own = part_of(self.recipe.program.results[output.name])
                for part in [""] * (own in weights) if own else dict.fromkeys(weights):
                    stores += [replace(store, segment=number) for store in self._stores(output, part)]
        parts, ragged = len(self.weights) * self.chunks, problem_of(self.recipe).ragged_m
        return TileProgram(parts, tuple(stores), self.names, self.origins, self.recipe.scatter, ragged)

    def _stores(self, output: Output, part: str) -> list[OutputStore]:
        node = self.recipe.program.results[output.name]
        assert node.shape.rows and node.shape.cols
        for count in PIECES:
            domain = Domain(
                node.shape.rows.span, node.shape.cols.span * count / self.chunks, self.runs.get(node, PLAIN)
            )
            pieces = [Piece(number, count, part) for number in range(count)]
            try:
                values = [self._value((node, piece, domain)) for piece in pieces]
            except _ChunkMismatch:
                continue
            with _blaming(node):
                return [self._store(output, node, *pair, domain) for pair in zip(values, pieces, strict=True)]
        raise _ChunkMismatch(node.position)

    def _store(self, output: Output, node: ir.Node, value: Value, piece: Piece, domain: Domain) -> OutputStore:
        value = self.make.encode(value, output.dtype)
        if output.dtype.bits == 4:
            if piece.of > 1:
                self._need_whole(node, domain.scaled(1, 2))
            value, domain = self._pack_pairs(value, domain), domain.scaled(1, 2)
            self.origins.setdefault(domain, node)
        index = [self._position(0, domain), self._position(1, domain)]
        if output.column_major:
            index.reverse()
        if self.recipe.stacks_outputs:
            index.insert(0, self._batch())
        storage = self.make.storage(output.dtype)
        rows = self._chunk_of(self.recipe.input(output.scatter), Piece()) if output.scatter else None
        tensor = TensorChunk(output.name, output.dtype, storage, len(index), piece, True, output.column_major, rows)
        return OutputStore(tensor, value, tuple(index), domain)

    def _pack_pairs(self, codes: Value, domain: Domain) -> Value:
        codes = self._masked(codes, 1, domain, 2, 0)
        low, high = (self._moved("member", codes, detail=(j, 1), domain=domain.scaled(1, 2)) for j in range(2))
        return self.make.apply("add", low, self.make.apply("mul", high, 16))

    def _value(self, request: Request) -> Value:
        """Runs `_build` without recursion, since chains may be long."""
        stack = [(request, self._build(*request))]
        answer: Value | None = None
        while stack:
            request, builder = stack[-1]
            try:
                wanted = next(builder) if answer is None else builder.send(answer)
            except StopIteration as finished:
                answer = self.done[request] = finished.value
                self._record(request, finished.value)
                stack.pop()
                continue
            if wanted[0].shape.cols is None:
                wanted = (wanted[0], Piece(), wanted[2])
            answer = self.done.get(wanted)
            if answer is None:
                stack.append((wanted, self._build(*wanted)))
        assert answer is not None
        return answer

    def _record(self, request: Request, value: Value) -> None:
        node, _, domain = request
        self.origins.setdefault(domain, node)
        name = node.input.name if isinstance(node, ir.Read) else None
        if name := self.recipe.program.names.get(node, name):
            self.names[value] = name

    def _build(self, node: ir.Node, piece: Piece, domain: Domain) -> Generator[Request, Value, Value]:
        args = []
        with _blaming(node):
            requests = self._requests(node, piece, domain)
        for request in requests:
            args.append((yield request))
        match node:
            case ir.Acc():
                return self._acc(node, piece, domain)
            case ir.Constant():
                return self._constant(node.kind, node.value)
            case ir.Read():
                return self._read(node, args, piece, domain)
            case ir.Coordinate():
                return self._coordinate(node, piece, domain)
            case ir.Batch():
                return self._batch() if self.recipe.stacks_outputs else self.make.constant(0)
            case ir.Pointwise():
                return self._apply(node, node.op, *args)
            case ir.Cast():
                return self.make.cast(args[0], node.dtype)
            case ir.Reduce():
                return self._reduce(node, args[0], requests[0][2], domain)
            case ir.Broadcast():
                return self._moved("broadcast", args[0], detail=_axis(node.axis), domain=domain)
            case ir.Part():
                return args[0]
            case ir.Split() | ir.Join() if node.group.chunked:
                return args[0]
            case ir.Split():
                return self._moved("member", args[0], detail=(node.member, node.group.run), domain=domain)
        assert isinstance(node, ir.Join)
        return self._moved("join", *args, detail=node.group.run, domain=domain)

    def _apply(self, node: ir.Node, op: str, *args: Value) -> Value:
        return self.make.apply_exactly(op, *args) if node in self.deciding else self.make.apply(op, *args)

    def _requests(self, node: ir.Node, piece: Piece, domain: Domain) -> list[Request]:
        """The pieces of its arguments, and their domains, that one piece of a node is made from."""
        match node:
            case ir.Part():
                piece = piece._replace(part=part_of(node))
            case ir.Reduce():
                if node.group.axis == "n" and piece.of > 1:
                    self._need_whole(node, domain)
                domain = self._source(node, domain)
            case ir.Broadcast():
                domain = domain.scaled(_axis(node.axis), node.times)
                if node.axis == "n" and piece.of > 1:
                    self._need_whole(node, domain)
            case ir.Split() if node.group.chunked:
                piece = Piece(node.member * piece.of + piece.number, piece.of * node.group.size)
            case ir.Split() | ir.Join() if node.group.run > 1:
                source = domain.after(node.group, joins=isinstance(node, ir.Split))
                if piece.of > 1:
                    self._need_whole(node, Domain(domain.rows, max(domain.cols, source.cols) * node.group.run))
                domain = source
            case ir.Split():
                domain = self._source(node, domain)
            case ir.Join() if node.group.chunked:
                each = piece.of // node.group.size
                if not each:
                    raise _ChunkMismatch(node.position)
                return [(node.args[piece.number // each], Piece(piece.number % each, each), domain)]
            case ir.Join():
                domain = domain.scaled(1, node.group.size)
                if piece.of > 1:
                    self._need_whole(node, domain)
        if any(self.runs.get(arg, domain.runs) != domain.runs for arg in node.args):
            raise RunMismatchError
        return [(arg, piece, domain) for arg in node.args]

    def _source(self, node: ir.Reduce | ir.Split, domain: Domain) -> Domain:
        """Of the argument. Its runs may have vanished inside the groups."""
        axis, size = _axis(node.group.axis), node.group.size
        source = domain.scaled(axis, Fraction(1, size))
        source = source._replace(runs=self.runs.get(node.args[0], source.runs))
        if source.scaled(axis, size) != domain:
            raise RunMismatchError
        return source

    def _whole(self, domain: Domain) -> bool:
        """Whether every call's N gives this domain's last column in full."""
        return (self.n_multiple / (domain.cols * self.chunks)).denominator == 1

    def _need_whole(self, node: ir.Node, domain: Domain) -> None:
        """A group, or a packed pair, must not lie across two pieces."""
        if not self._whole(domain):
            raise _ChunkMismatch(node.position)

    def _acc(self, node: ir.Node, piece: Piece, domain: Domain) -> Value:
        if domain.runs != PLAIN:
            raise RunMismatchError(node.position)
        if piece.of != self.chunks or not self._whole(ACCUMULATOR):
            raise _ChunkMismatch(node.position)
        part = self.weights.index(piece.part) * self.chunks + piece.number
        if node.kind == "int":
            return self.make.make("acc", "i32", detail=part, domain=ACCUMULATOR, bounds=bounds_of(I32))
        return self.make.make("acc", "f32", detail=part, domain=ACCUMULATOR)

    def _batch(self) -> Value:
        return self.make.make("batch", "i32", bounds=_INDEX)

    def _position(self, axis: int, domain: Domain) -> Value:
        return self.make.make(
            "position", "i32", detail=axis, domain=domain, varies=(not axis, bool(axis)), bounds=_INDEX
        )

    def _size(self, name: str, least: int = 1) -> Value:
        return self.make.make("size", "i32", detail=name, bounds=(least, int(I32.highest)))

    def _count(self, axis: int, domain: Domain) -> Value:
        """How many rows, or columns of one piece, the problem has in a domain."""
        size = self._size(width(self.recipe, self.weights[0]).name if axis else "m")
        span = domain.span(axis) * (self.chunks if axis else 1)
        if span.denominator > 1:
            # The runtime refuses a tensor whose extent passes 32 bits.
            factor = self.make.constant(span.denominator)
            size = self.make.make("mul", "i32", size, factor, bounds=size.bounds)
        if span.numerator == 1:
            return size
        return self.make.apply("add", self.make.apply("floordiv", self.make.apply("sub", size, 1), span.numerator), 1)

    def _coordinate(self, node: ir.Coordinate, piece: Piece, domain: Domain) -> Value:
        position = self._position(_axis(node.axis), domain)
        if node.axis == "m":
            return position
        make, parts = self.make, self.recipe.b.parts
        if piece.number:
            position = make.apply("add", position, make.apply("mul", self._count(1, domain), piece.number))
        assert node.shape.cols
        for earlier in parts[: parts.index(piece.part)] if piece.part else ():
            columns = make.apply(
                "mul", self._size(width(self.recipe, earlier).name, 0), node.shape.cols.span.denominator
            )
            position = make.apply("add", position, make.apply("floordiv", columns, node.shape.cols.span.numerator))
        return position

    def _read(self, node: ir.Read, index: list[Value], piece: Piece, domain: Domain) -> Value:
        source = node.input
        if source.integer:
            return self.make.make("number", "i64", detail=source.name, bounds=bounds_of(I64))
        if source.dtype is None:
            return self.make.make("number", "f32", detail=source.name)
        if source.dtype.bits < 8:
            raise Unsupported(node.position, f"an input cannot be {source.dtype}", "Pass it as i8 or e4m3.")
        if not source.table:
            extents = (source.shape.rows, source.shape.cols)
            index = [self._position(axis, domain) for axis, extent in enumerate(extents) if extent]
        if source.column_major:
            index.reverse()
        if source.per_expert:
            index = [self._batch(), *index]
        tensor = self._chunk_of(source, piece if source.shape.cols else Piece())
        value = self.make.decode(self._stored(tensor, index), source.dtype)
        if source.default is None:
            return value
        given = self.make.apply("ne", self.make.make("given", "i32", detail=tensor, bounds=(0, 1)), 0)
        return self.make.apply("where", given, value, self._constant(source.kind, source.default))

    def _chunk_of(self, source: ir.Input, piece: Piece) -> TensorChunk:
        assert source.dtype
        rank = source.per_expert + (len(source.table) or bool(source.shape.rows) + bool(source.shape.cols))
        storage = self.make.storage(source.dtype)
        return TensorChunk(source.name, source.dtype, storage, rank, piece, transposed=source.column_major)

    def _constant(self, kind: Kind, number: float) -> Value:
        return self.make.constant({"bool": bool, "int": int, "float": float}[kind](number))

    def _stored(self, tensor: TensorChunk, index: list[Value]) -> Value:
        dtype = tensor.dtype
        if dtype.kind == "float" and tensor.storage != "u8":
            return self.make.make("read", "f32", *index, detail=tensor)
        bounds = (0, 255) if tensor.storage == "u8" else bounds_of(dtype)
        return self.make.make("read", register_for(bounds), *index, detail=tensor, bounds=bounds)

    def _moved(self, op: str, *args: Value, domain: Domain, detail: object = None) -> Value:
        """A structural op that only moves values."""
        if op != "join" and not args[0].domain:
            return args[0]
        if args[0].register == "bool":
            integers = (self.make.convert(arg, "i32") for arg in args)
            return self.make.apply("ne", self._moved(op, *integers, domain=domain, detail=detail), 0)
        register = "i64" if any(arg.register == "i64" for arg in args) else args[0].register
        bounds = (min(arg.bounds[0] for arg in args), max(arg.bounds[1] for arg in args))
        args = tuple(self.make.convert(arg, register) for arg in args)
        return self.make.make(op, register, *args, detail=detail, domain=domain, bounds=bounds)

    def _masked(self, x: Value, axis: int, domain: Domain, size: int, padding: float) -> Value:
        """`x`, with `padding` past the problem's edge, where a group of `size` could see it."""
        varies = (not axis, bool(axis))
        real = self.make.make("in_bounds", "bool", self._count(axis, domain), detail=axis, domain=domain, varies=varies)
        # With no mask, a value that is the same everywhere would have no domain to be reduced from.
        if axis and x.domain and self._whole(Domain(domain.rows, domain.cols * size)):
            return x
        return self.make.apply("where", real, x, padding)

    def _reduce(self, node: ir.Reduce, x: Value, source: Domain, domain: Domain) -> Value:
        make, axis, size = self.make, _axis(node.group.axis), node.group.size
        op = REDUCTIONS[node.op].base or node.op
        identity = REDUCTIONS[op].identity
        assert identity
        low, high = (-math.inf, math.inf) if x.register == "f32" else x.bounds
        padding = identity(low, high)
        x = self._masked(x, axis, source, size, float(padding) if x.register == "f32" else padding)
        result = self._combine(op, x, axis, size, domain)
        if node.op == "mean":
            before = make.apply("mul", self._position(axis, domain), size)
            real = make.apply("minimum", make.apply("sub", self._count(axis, source), before), size)
            return self._apply(node, "div", result, make.convert(real, "f32"))
        if node.op == "logsumexp":
            peak = make.apply("where", make.apply("eq", make.apply("abs", result), math.inf), 0.0, result)
            shifted = make.apply("sub", x, self._moved("broadcast", peak, detail=axis, domain=source))
            total = self._combine("sum", make.apply("exp", shifted), axis, size, domain)
            return make.apply("add", make.apply("log", total), peak)
        return result

    def _combine(self, op: str, x: Value, axis: int, size: int, domain: Domain) -> Value:
        reduction, bounds = REDUCTIONS[op], x.bounds
        if x.register != "f32":
            assert reduction.bounds
            bounds = wrapped(reduction.bounds(bounds, size))
            x = self.make.convert(x, "i64") if register_for(bounds) == "i64" else x
        return self.make.make("reduce", x.register, x, detail=(axis, reduction.combiner), domain=domain, bounds=bounds)


@contextmanager
def _blaming(node: ir.Node) -> Iterator[None]:
    try:
        yield
    except RunMismatchError:
        raise RunMismatchError(node.position) from None


def _axis(name: ir.Axis) -> int:
    return "mn".index(name)
