"""From the epilogue IR to the tile program.

A chunked `split` or `join` pairs columns that lie far apart, so no tile could do it in registers. Instead, the request
for one chunk is pushed down to the leaves: the accumulator becomes `parts` products with different rows of `b`, and
inputs and outputs become views of one chunk each. The weights in `parts` are pushed down in the same way.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from ...dtypes import I32
from ...epilogue import ir
from ...epilogue.chunks import PARTS, PIECES
from ...epilogue.infer import Builder
from ...epilogue.ops import REDUCTIONS
from ...epilogue.parts import Segment, padded, part_of
from ...epilogue.rules import width_step
from ...epilogue.totals import is_full, tile_values, totals_of_tiles
from ...errors import Unsupported
from ...recipe.model import Output, Recipe
from ...runtime.shapes import Dim
from ...targets import Target
from ..row_scales import row_scale
from ..scheduler import problem_of
from .arithmetic import PointwiseBuilder, bounds_of, register_for, wrapped
from .finish import Partials, Workspace, lower_finish
from .program import TileProgram
from .reads import INDEX, Reads
from .runs import PLAIN, RunMismatchError, runs_from_accumulator
from .values import ACCUMULATOR, Domain, OutputStore, Piece, TensorChunk, Value

_PARTIAL_SPAN = 64  # rows or columns of the product that a tile reduces toward a total

Request = tuple[ir.Node, Piece, Domain]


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
        self.reads, self.workspace = Reads(recipe, self.make), Workspace(recipe)
        self.partials: dict[ir.Node, list[Partials]] = {}
        self.partial_nodes: set[ir.Node] = set()  # their groups start again in each piece
        self.deciding = recipe.deciding_values()
        self.runs = runs_from_accumulator(ir.in_order(tile_values(recipe.program.results).values()))
        self.names: dict[Value, str] = {}
        self.origins: dict[Domain, ir.Node] = {}
        # Of the segment that is being lowered. Without `parts` there is one, whose weight has no name.
        self.weights: Segment = ("",)
        self.done: dict[Request, Value] = {}
        self.n_multiple = 1

    def program(self) -> TileProgram:
        stores, segments = [], padded(self.recipe.segments) or [self.weights]
        results = self.recipe.program.results
        for number, weights in enumerate(segments):
            self.weights, self.done = weights, {}
            rules = (rule for rule in self.recipe.program.multiples if rule.extent.part in weights)
            self.n_multiple = width_step(rule for rule in rules if rule.extent.group == 1)
            own = [
                store
                for output in self.recipe.outputs
                if is_full(results[output.name])
                for store in self._stores(output)
            ]
            own += [store for total in totals_of_tiles(results) for store in self._partial_stores(total)]
            stores += [replace(store, segment=number) for store in own]
        return TileProgram(
            parts=len(self.weights) * self.chunks,
            segments=len(segments),
            stores=tuple(stores),
            names=self.names,
            origins=self.origins,
            finish=lower_finish(self.recipe, self.make, self.partials, self.workspace),
            scatter=self.recipe.scatter,
            ragged=problem_of(self.recipe).ragged_m,
        )

    def _parts_here(self, node: ir.Node) -> list[str]:
        """The `Piece.part` of each of a value's stretches of columns that this segment makes."""
        return [""] * (part_of(node) in self.weights) if part_of(node) else list(dict.fromkeys(self.weights))

    def _pieces(self, node: ir.Node, part: str) -> tuple[dict[Piece, Value], Domain]:
        """A value in the fewest pieces that suit the tile's."""
        for count in PIECES:
            domain = self._domain_of(node, count)
            pieces = [Piece(number, count, part) for number in range(count)]
            with suppress(_ChunkMismatch):
                return {piece: self._value((node, piece, domain)) for piece in pieces}, domain
        raise _ChunkMismatch(node.position)

    def _domain_of(self, node: ir.Node, pieces: int) -> Domain:
        assert node.shape.rows and node.shape.cols
        return Domain(node.shape.rows.span, node.shape.cols.span * pieces / self.chunks, self.runs.get(node, PLAIN))

    def _stores(self, output: Output) -> Iterator[OutputStore]:
        node = self.recipe.program.results[output.name]
        for part in self._parts_here(node):
            values, domain = self._pieces(node, part)
            with _blaming(node):
                yield from [self._store(output, node, value, piece, domain) for piece, value in values.items()]

    def _partial_stores(self, total: ir.Total) -> Iterator[OutputStore]:
        """Each group of a piece leaves its result in the workspace. A piece's last group may be partial."""
        (node,) = total.args
        for part in self._parts_here(node):
            pieces, source = self._pieces(node, part)
            roots = self._partial_results(total, self._partial_size(total, source))
            weight = part or part_of(node)
            for piece in pieces:
                tensors = []
                for root in roots:
                    domain = self._domain_of(root, piece.of)
                    value, cols = self._value((root, piece, domain)), domain.cols * self.chunks
                    dims = Dim.spanning("m", domain.rows), Dim.spanning("n", cols, weight)
                    tensors.append(self.workspace.add(value, *dims))
                    index = [self.reads.batch()] * self.recipe.stacks_outputs + [
                        self._position(i, domain) for i in (0, 1)
                    ]
                    yield OutputStore(tensors[-1], self.make.encode(value, tensors[-1].dtype), tuple(index), domain)
                positions = tensors[1] if tensors[1:] else None
                self.partials.setdefault(total, []).append(
                    Partials(tensors[0], positions, piece, domain.rows, cols, weight)
                )

    def _partial_size(self, total: ir.Total, source: Domain) -> int:
        """The same in every tile, so that the order of summation is. Each tile has to hold whole groups."""
        odd = any((group.size * group.run).bit_count() > 1 for group in self.recipe.groups)
        most = min(
            _PARTIAL_SPAN // (2 if odd else 1), 128 // (len(self.weights) * self.chunks if total.axis == "n" else 1)
        )
        span = source.span(_axis(total.axis))
        size = max(1, most // span) if span.numerator.bit_count() == 1 else 1
        run = source.runs.length
        return min(size, run & -run) if total.axis == "n" and run.bit_count() > 1 else size

    def _partial_results(self, total: ir.Total, size: int) -> list[ir.Node]:
        """The value of each group, and for argmax and argmin its position."""
        build, (node,), group = Builder(total.position, ()), total.args, ir.Group("", total.axis, size)
        op = {"mean": "sum", "argmax": "amax", "argmin": "amin"}.get(total.op, total.op)
        roots = [build.reduce(op, node, group) if size > 1 else node]
        if total.op in ("argmax", "argmin"):
            roots.append(build.position_of(op, node, group) if size > 1 else build.coordinate(node, total.axis))
        nodes = ir.in_order(roots)
        self.partial_nodes |= set(nodes) - set(ir.in_order([node]))
        self.runs |= runs_from_accumulator(nodes)
        return roots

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
            index.insert(0, self.reads.batch())
        storage = self.make.storage(output.dtype)
        rows = self.reads.chunk(self.recipe.input(output.scatter), Piece()) if output.scatter else None
        tensor = TensorChunk(output.name, output.dtype, storage, len(index), piece, True, output.column_major, rows)
        if output.swizzled:
            if piece != Piece():
                problem = f"{output.name} is stored in several stretches of columns, so it cannot be swizzled"
                raise Unsupported(self.recipe.position(f"outputs.{output.name}.layout"), problem, "Remove the layout.")
            tensor = replace(tensor, rank=tensor.rank - 1, swizzled=(self._count(0, domain), self._count(1, domain)))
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
                return self.reads.constant(node.kind, node.value)
            case ir.Read():
                return self._read(node, args, piece, domain)
            case ir.Coordinate():
                return self._coordinate(node, piece, domain)
            case ir.Batch():
                return self.reads.batch() if self.recipe.stacks_outputs else self.make.constant(0)
            case ir.Pointwise(op="philox") if _counts_in_place(args, domain):
                return self._uniform(args[0], args[1], domain)
            case ir.Pointwise():
                return self._apply(node, node.op, *args)
            case ir.Cast():
                return self.make.cast(args[0], node.dtype)
            case ir.Reduce():
                return self._reduce(node, args[0], requests[0][2], domain)
            case ir.Broadcast() if node.times > 1:
                return self._moved("broadcast", args[0], detail=_axis(node.axis), domain=domain)
            case ir.Part() | ir.Broadcast():
                return args[0]
            case ir.Split() | ir.Join() if node.group.chunked:
                return args[0]
            case ir.Split():
                return self._moved("member", args[0], detail=(node.member, node.group.run), domain=domain)
        assert isinstance(node, ir.Join)
        return self._moved("join", *args, detail=node.group.run, domain=domain)

    def _apply(self, node: ir.Node, op: str, *args: Value) -> Value:
        return self.make.apply_exactly(op, *args) if node in self.deciding else self.make.apply(op, *args)

    def _uniform(self, seed: Value, batch: Value, domain: Domain) -> Value:
        """Runs Philox once for each counter that a thread's columns have, and not once for each column."""
        make, counters = self.make, domain.scaled(1, 4)
        place = (self._position(axis, counters) for axis in (0, 1))
        arguments = make.convert(seed, "i64"), batch, *place
        words = make.make("random_words", "i32", *arguments, domain=domain, bounds=bounds_of(I32))
        return make.make("unit_interval", "f32", words)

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
        if not (self._whole(domain) or node in self.partial_nodes):
            raise _ChunkMismatch(node.position)

    def _acc(self, node: ir.Node, piece: Piece, domain: Domain) -> Value:
        if domain.runs != PLAIN:
            raise RunMismatchError(node.position)
        if piece.of != self.chunks or not self._whole(ACCUMULATOR):
            raise _ChunkMismatch(node.position)
        part = self.weights.index(piece.part) * self.chunks + piece.number
        if node.kind == "int":
            return self.make.make("acc", "i32", detail=part, domain=ACCUMULATOR, bounds=bounds_of(I32))
        acc = self.make.make("acc", "f32", detail=part, domain=ACCUMULATOR)
        for axis, (side, tensor) in enumerate((("a", "a"), ("b", piece.part or "b"))):
            if scale := row_scale(self.recipe, side):
                row = self._position(axis, ACCUMULATOR)
                if axis and piece.number:
                    row = self.make.apply("add", row, self.make.apply("mul", self._count(1, domain), piece.number))
                acc = self.make.apply("mul", acc, self.reads.row_scale(side, tensor, scale, row))
        return self.reads.in_whole_blocks(acc) if self.recipe.offset_unit > 1 else acc

    def _position(self, axis: int, domain: Domain) -> Value:
        return self.make.make(
            "position", "i32", detail=axis, domain=domain, varies=(not axis, bool(axis)), bounds=INDEX
        )

    def _count(self, axis: int, domain: Domain) -> Value:
        """How many rows, or columns of one piece, the problem has in a domain."""
        size = self.reads.size(axis, self.weights[0], least=1)
        return self.reads.count(size, domain.span(axis) * (self.chunks if axis else 1))

    def _coordinate(self, node: ir.Coordinate, piece: Piece, domain: Domain) -> Value:
        make, position = self.make, self._position(_axis(node.axis), domain)
        if node.axis == "m":
            return position
        if piece.number:
            position = make.apply("add", position, make.apply("mul", self._count(1, domain), piece.number))
        assert node.shape.cols
        return self.reads.after_earlier_parts(position, piece.part, node.shape.cols.span)

    def _read(self, node: ir.Read, index: list[Value], piece: Piece, domain: Domain) -> Value:
        source = node.input
        if not source.table:
            extents = (source.shape.rows, source.shape.cols)
            index = [self._position(axis, domain) for axis, extent in enumerate(extents) if extent]
        return self.reads.input(source, index, self.reads.batch(), piece)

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
        masked = self._masked(x, axis, source, size, float(padding) if x.register == "f32" else padding)
        result = self._combine(op, masked, axis, size, domain)
        if node.op == "mean":
            before = make.apply("mul", self._position(axis, domain), size)
            real = make.apply("minimum", make.apply("sub", self._count(axis, source), before), size)
            return self._apply(node, "div", result, make.convert(real, "f32"))
        if node.op == "logsumexp":
            peak = make.apply("where", make.apply("eq", make.apply("abs", result), math.inf), 0.0, result)
            shifted = make.apply("sub", x, self._moved("broadcast", peak, detail=axis, domain=source))
            # Masked anew, or a masked copy of `x` would stay in registers beside it.
            terms = self._masked(make.apply("exp", shifted), axis, source, size, 0.0)
            total = self._combine("sum", terms, axis, size, domain)
            return make.apply("add", make.apply("log", total), peak)
        return result

    def _combine(self, op: str, x: Value, axis: int, size: int, domain: Domain) -> Value:
        reduction, bounds = REDUCTIONS[op], x.bounds
        if x.register != "f32":
            assert reduction.bounds
            bounds = wrapped(reduction.bounds(bounds, size))
            x = self.make.convert(x, "i64") if register_for(bounds) == "i64" else x
        return self.make.make("reduce", x.register, x, detail=(axis, reduction.combiner), domain=domain, bounds=bounds)


def _counts_in_place(args: list[Value], domain: Domain) -> bool:
    """Whether `uniform` has the tile's own rows and columns, of which a thread may hold adjacent ones."""
    return all(place.op == "position" for place in args[2:]) and domain.cols == 1 and domain.runs == PLAIN


@contextmanager
def _blaming(node: ir.Node) -> Iterator[None]:
    try:
        yield
    except RunMismatchError:
        raise RunMismatchError(node.position) from None


def _axis(name: ir.Axis) -> int:
    return "mn".index(name)
