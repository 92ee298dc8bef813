"""Builds IR nodes: infers each one's kind and shape, and makes conversions and group broadcasts explicit."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from ..dtypes import BOOL, I32, I64, Dtype, Kind
from ..errors import Position, RecipeError, quote
from .fold import Number, exact_power, exact_reciprocal, leaves_f32, range_complaint
from .ir import (
    FULL,
    Acc,
    Axis,
    Batch,
    Broadcast,
    Cast,
    Constant,
    Coordinate,
    Extent,
    Group,
    Input,
    Join,
    Node,
    Part,
    Pointwise,
    Read,
    Reduce,
    Shape,
    Split,
    Total,
)
from .ops import POINTWISE, REDUCTIONS
from .shapes import MAX_GROUP, MAX_SCALE, broadcasts_over, describe, describe_extent, finest, with_extent

MAX_EXPONENT = 256
BRACKET_COMPARISONS = "Put each comparison in brackets, as in (x > 0) & (x < 1)."

_KINDS: tuple[Kind, ...] = ("bool", "int", "float")
_KIND_NAMES = {"bool": "a boolean", "int": "an integer", "float": "a float"}
_ON_FLOATS = {"^": "Write x ** y for a power.", **dict.fromkeys(("//", "%"), "Use floor(x / y), or cast(x, i32).")}


def _widest(args: Sequence[Node], at_least: Kind) -> Kind:
    return max((at_least, *(arg.kind for arg in args)), key=_KINDS.index)


class Builder:
    """Makes nodes, and merges equal ones. New nodes and errors get the source position in `position`.

    A graph that `spans_kernels` may feed a total back, since it is cut into several programs afterwards.
    """

    def __init__(self, position: Position, groups: Sequence[Group], spans_kernels: bool = False) -> None:
        self._spans_kernels = spans_kernels
        self.position = position
        self.has_power = False  # whether any `**` has an exponent that is no literal
        self._groups = groups
        self._after_totals: set[Node] = set()
        self._nodes: dict[object, Node] = {}

    def refuse(self, problem: str, hint: str) -> RecipeError:
        return RecipeError(self.position, problem, hint)

    def describe(self, value: Node) -> str:
        return describe(value.shape, self._groups)

    def acc(self, kind: Kind) -> Node:
        return self._node(Acc, kind, FULL)

    def constant(self, value: Number) -> Node:
        kind: Kind = "bool" if isinstance(value, bool) else "int" if isinstance(value, int) else "float"
        if kind == "int" and not I64.lowest <= value <= I64.highest:
            raise self.refuse("this integer does not fit in 64 bits", "Write it as a float, such as 1e20.")
        if kind == "float" and leaves_f32(value):
            raise self.refuse(*range_complaint(value))
        # Keyed by repr, since 0.0 equals -0.0.
        node = Constant(kind=kind, shape=Shape(), position=self.position, value=value)
        return self._nodes.setdefault(repr(value), node)

    def read(self, source: Input, indices: Sequence[Node] = ()) -> Node:
        kind = source.kind
        if not source.table:
            return self._node(Read, kind, source.shape, input=source)
        if any(index.kind == "float" for index in indices):
            raise self.refuse("a table's index is an integer, not a float", "Use // to divide, or cast(x, i32).")
        shape, args = self._broadcast([self.convert(index, "int") for index in indices])
        return self._node(Read, kind, shape, args, input=source)

    def coordinate(self, value: Node, axis: Axis) -> Node:
        self._extent(value, axis, "row" if axis == "m" else "col")
        return self._node(Coordinate, "int", value.shape, axis=axis)

    def batch(self) -> Node:
        return self._node(Batch, "int", Shape())

    def uniform(self, seed: Node, like: Node) -> Node:
        if seed.kind != "int" or seed.shape != Shape():
            found = _KIND_NAMES[seed.kind] if seed.kind != "int" else self.describe(seed)
            raise self.refuse(
                f"the seed of uniform is one integer, not {found}",
                "Write uniform(seed, x), with an input such as `seed: int` or `seed: {shape: [], dtype: i64}`.",
            )
        axes: tuple[Axis, ...] = ("m", "n")
        place = [self.coordinate(like, axis) if like.shape.along(axis) else self.constant(0) for axis in axes]
        return self.apply("philox", seed, self.batch(), *place)

    def convert(self, value: Node, kind: Kind) -> Node:
        """Widens a value to at least `kind`."""
        if _widest([value], kind) == value.kind:
            return value
        return self._pointwise(f"to_{kind}", kind, [value])

    def apply(self, name: str, *args: Node) -> Node:
        op = POINTWISE[name]
        if op.rule == "select":
            if args[0].kind != "bool":
                raise self.refuse(
                    f"the condition of where is {_KIND_NAMES[args[0].kind]}, not a boolean",
                    "Compare it, as in where(x != 0, y, z).",
                )
            kind = _widest(args[1:], "bool")
            return self._pointwise(name, kind, [args[0], *(self.convert(arg, kind) for arg in args[1:])])
        if op.rule == "logic":
            if (kind := _widest(args, "bool")) == "float":
                raise self.refuse(f"{op.symbol} takes booleans or integers, not a float", BRACKET_COMPARISONS)
            return self._pointwise(name, "bool", args) if kind == "bool" else self.apply(op.on_integers, *args)
        if name == "bitwise_xor" and _widest(args, "bool") == "bool":
            return self.apply("ne", *args)
        kind = _widest(args, "int")
        if op.rule in ("integer", "random") and kind == "float":
            hint = _ON_FLOATS.get(op.symbol, "Use cast(x, i32).")
            raise self.refuse(f"{op.symbol or name} takes integers, not a float", hint)
        if op.keeps_integers and kind == "int":
            return self.convert(args[0], "int")
        if name == "pow" and isinstance(exponent := args[1], Constant) and _is_whole(exponent.value):
            return self._power(self.convert(args[0], kind), int(exponent.value))
        self.has_power |= name == "pow"
        if op.rule == "float":
            kind = "float"
        args = tuple(self.convert(arg, kind) for arg in args)
        if name == "div" and isinstance(args[1], Constant) and (reciprocal := exact_reciprocal(args[1].value)):
            return self.apply("mul", args[0], self.constant(reciprocal))
        return self._pointwise(name, "bool" if op.rule == "compare" else "float" if op.rule == "random" else kind, args)

    def cast(self, value: Node, dtype: Dtype) -> Node:
        if dtype is BOOL:
            return self.for_store(value, dtype)
        value = self.convert(value, "int")
        if dtype is I64 and value.kind == "int":
            return value
        return self._node(Cast, dtype.kind, value.shape, [value], dtype=dtype)

    def output(self, name: str, value: Node, dtype: Dtype) -> Node:
        if (value.shape.rows is None or value.shape.cols is None) and value not in self._after_totals:
            raise self.refuse(
                f"the output {quote(name)} is {self.describe(value)}, but an output needs both axes",
                "Combine it with a value that varies along m and n, such as acc.",
            )
        return self.for_store(value, dtype)

    def for_store(self, value: Node, dtype: Dtype) -> Node:
        """Converts to the dtype's kind, except that a float stays a float: a store to an integer dtype rounds it."""
        if dtype is BOOL and value.kind != "bool":
            return self.apply("ne", value, self.constant(0))
        return self.convert(value, dtype.kind)

    def reduce(self, op: str, value: Node, group: Group) -> Node:
        extent = self._extent(value, group.axis, op)
        value = self.convert(value, "float" if REDUCTIONS[op].rule == "float" else "int")
        if group.whole:
            return self.total(op, value, group.axis)
        shape = self._resized(value.shape, group.axis, extent.scale, extent.group * group.size)
        return self._node(Reduce, value.kind, shape, [value], op=op, group=replace(group, chunked=False, run=1))

    def total(self, op: str, value: Node, axis: Axis) -> Node:
        self._extent(value, axis, op)
        value = self.convert(value, "float" if op in REDUCTIONS and REDUCTIONS[op].rule == "float" else "int")
        kind = value.kind if op in REDUCTIONS else "int"
        return self._node(Total, kind, with_extent(value.shape, axis, None), [value], op=op, axis=axis)

    def position_of(self, extreme: str, value: Node, group: Group) -> Node:
        """argmax or argmin, from `amax` or `amin`. The first of equal values wins, and the first NaN over all."""
        self._extent(value, group.axis, f"arg{extreme[1:]}")
        if group.whole:
            return self.total(f"arg{extreme[1:]}", value, group.axis)
        wins = self.apply("eq", value, self.reduce(extreme, value, group))
        if value.kind == "float":
            wins = self.apply("either", wins, self.apply("ne", value, value))
        places = self.apply("where", wins, self.coordinate(value, group.axis), self.constant(int(I32.highest)))
        return self.reduce("amin", places, group)

    def split(self, value: Node, group: Group) -> list[Node]:
        extent = self._extent(value, "n", "split")
        shape = self._resized(value.shape, "n", extent.scale / group.size, extent.group)
        return [self._node(Split, value.kind, shape, [value], group=group, member=j) for j in range(group.size)]

    def part(self, value: Node, name: str) -> Node:
        extent = self._extent(value, "n", "parts")
        if extent.part:
            raise self.refuse(f"this value belongs to {extent.part} already", "Apply parts to a value as wide as acc.")
        return self._node(Part, value.kind, with_extent(value.shape, "n", replace(extent, part=name)), [value])

    def join(self, members: Sequence[Node], group: Group) -> Node:
        kind = _widest(members, "bool")
        shape, args = self._broadcast([self.convert(member, kind) for member in members])
        if shape.cols is None:
            raise self.refuse("no member of this join varies along n", "Join values that have columns, such as acc.")
        shape = self._resized(shape, "n", shape.cols.scale * group.size, shape.cols.group)
        return self._node(Join, kind, shape, args, group=group)

    def broadcast(self, value: Node, axis: Axis, extent: Extent) -> Node:
        """Repeats a value until it has that extent. It keeps its own part."""
        own = self._extent(value, axis, "a broadcast")
        if (extent := replace(extent, part=own.part)) == own:
            return value
        shape = with_extent(value.shape, axis, extent)
        return self._node(Broadcast, value.kind, shape, [value], axis=axis, times=int(own.span / extent.span))

    def copy(self, node: Node, args: Sequence[Node]) -> Node:
        """The same operation, on other arguments."""
        match node:
            case Acc():
                return self.acc(node.kind)
            case Batch():
                return self.batch()
            case Constant():
                return self.constant(node.value)
            case Read():
                return self.read(node.input, args)
            case Coordinate():
                return self.coordinate(node, node.axis)
            case Pointwise(op="to_int" | "to_float"):
                return self.convert(args[0], node.kind)
            case Pointwise():
                return self.apply(node.op, *args)
            case Cast():
                return self.cast(args[0], node.dtype)
            case Reduce():
                return self.reduce(node.op, args[0], node.group)
            case Total():
                return self.total(node.op, args[0], node.axis)
            case Broadcast():
                return self.broadcast(args[0], node.axis, node.shape.along(node.axis) or Extent())
            case Split():
                return self.split(args[0], node.group)[node.member]
            case Join():
                return self.join(args, node.group)
        assert isinstance(node, Part) and node.shape.cols
        return self.part(args[0], node.shape.cols.part)

    def _node(self, cls: type[Node], kind: Kind, shape: Shape, args: Sequence[Node] = (), **fields: Any) -> Node:
        # Groups that differ only in name are the same group.
        details = [replace(value, name="") if isinstance(value, Group) else value for value in fields.values()]
        node = cls(kind=kind, shape=shape, position=self.position, args=tuple(args), **fields)
        node = self._nodes.setdefault((cls, shape, *args, *details), node)
        if cls is Total or not self._after_totals.isdisjoint(args):
            if shape.rows and shape.cols and not self._spans_kernels:
                raise self.refuse(
                    "a reduction over a whole row or column cannot be fed back to a value with both axes",
                    "It is known only once every tile is done. Store it, and pass it to the next recipe as an input.",
                )
            self._after_totals.add(node)
        return node

    def _pointwise(self, op: str, kind: Kind, args: Sequence[Node]) -> Node:
        values = [arg.value for arg in args if isinstance(arg, Constant)]
        fold = POINTWISE[op].fold
        if fold and len(values) == len(args) and (folded := fold(*values)) is not None:
            return self.constant(folded)
        shape, args = self._broadcast(args)
        return self._node(Pointwise, kind, shape, args, op=op)

    def _power(self, base: Node, exponent: int) -> Node:
        if abs(exponent) > MAX_EXPONENT:
            raise self.refuse(
                f"a whole power multiplies, so it is at most {MAX_EXPONENT}", "Write exp(y * log(x)) for a larger one."
            )
        if isinstance(base, Constant) and exponent < 0 and (power := exact_power(base.value, exponent)):
            return self.constant(power)  # 2 ** -130 is an f32, though 2 ** 130 is not
        if exponent < 0:
            return self.apply("div", self.constant(1), self._power(self.convert(base, "float"), -exponent))
        if exponent == 0:  # 1 even for NaN, and with the shape of the base
            one = self.convert(self.constant(1), base.kind)
            return self.apply("where", self.apply("eq", base, base), one, one)
        result = base
        for bit in f"{exponent:b}"[1:]:
            result = self.apply("mul", result, result)
            if bit == "1":
                result = self.apply("mul", result, base)
        return result

    def _extent(self, value: Node, axis: Axis, function: str) -> Extent:
        if extent := value.shape.along(axis):
            return extent
        raise self.refuse(
            f"{function} needs a value that varies along {axis}, but this one is {self.describe(value)}",
            f"Apply it to a value with {'rows' if axis == 'm' else 'columns'}, such as acc.",
        )

    def _resized(self, shape: Shape, axis: Axis, scale: Fraction, group: int) -> Shape:
        if max(scale, 1 / scale) > MAX_SCALE or group > MAX_GROUP:
            raise self.refuse(
                f"this value is too {'wide' if scale > MAX_SCALE else 'narrow'} beside the product",
                f"Splits and joins may change a width {MAX_SCALE} times, and reductions {MAX_GROUP} times.",
            )
        return with_extent(shape, axis, replace(shape.along(axis) or Extent(), scale=scale, group=group))

    def _broadcast(self, args: Sequence[Node]) -> tuple[Shape, Sequence[Node]]:
        shapes = {arg.shape for arg in args} - {Shape()}
        if len(shapes) <= 1:
            return next(iter(shapes), Shape()), args
        rows, args = self._align(args, "m")
        cols, args = self._align(args, "n")
        return Shape(rows, cols), args

    def _align(self, args: Sequence[Node], axis: Axis) -> tuple[Extent | None, Sequence[Node]]:
        """The common extent along one axis, and the arguments with the reduced ones broadcast to it."""
        part = self._common_part(args) if axis == "n" else ""

        def extent_of(arg: Node) -> Extent | None:
            return replace(extent, part=part) if (extent := arg.shape.along(axis)) else None

        targets = finest(filter(None, map(extent_of, args)))
        aligned = []
        for arg in args:
            extent = extent_of(arg)
            if extent is not None and extent not in targets:
                target = next((target for target in targets if broadcasts_over(extent, target)), None)
                if target is None:
                    other = next(other for other in args if extent_of(other) == targets[0])
                    first, second = sorted((arg, other), key=args.index)
                    raise self._mismatch(first, second, axis)
                shape = with_extent(arg.shape, axis, target)
                arg = self._node(Broadcast, arg.kind, shape, [arg], axis=axis, times=extent.group // target.group)
            aligned.append(arg)
        return next(iter(targets), None), aligned

    def _common_part(self, args: Sequence[Node]) -> str:
        """Parts that meet are equally wide, so any one of them can name the result's width."""
        by_part = {arg.shape.cols.part: arg for arg in args if arg.shape.cols}
        if "" in by_part and len(by_part) > 1:
            first, second = (self.describe(by_part[name]) for name in ("", max(by_part)))
            hint = "Combine them before parts(x), or give an input the part's own width."
            raise self.refuse(f"{first} and {second} do not combine: only the second belongs to one part", hint)
        return min(by_part, default="")

    def _mismatch(self, first: Node, second: Node, axis: Axis) -> RecipeError:
        problem = f"{self.describe(first)} and {self.describe(second)} do not combine: they differ along {axis}"
        for value, other in ((second, first), (first, second)):
            mine, theirs = value.shape.along(axis), other.shape.along(axis)
            assert mine and theirs
            while isinstance(value, Pointwise | Cast) and len(value.args) == 1:
                value = value.args[0]
            if mine.scale == theirs.scale:
                return self.refuse(problem, "Of two groups that meet, one's size must divide the other's.")
            if isinstance(value, Read) and not value.args:
                name = value.input.name
                size = mine.span * theirs.scale
                if mine.group == 1 and size > 4 and any(group.size == size for group in self._groups):
                    wanted = replace(theirs, group=int(size))
                    return self.refuse(
                        problem,
                        f"To broadcast {name} over a group, name it: {describe_extent(wanted, axis, self._groups)}.",
                    )
                shape = describe(with_extent(value.shape, axis, replace(theirs, group=mine.group)), self._groups)
                step = "split" if theirs.scale < mine.scale else "join"
                return self.refuse(problem, f"Use {name} before the {step}, or give it the shape {shape}.")
        return self.refuse(problem, "Combine them before the split or join, or split or join both alike.")


def _is_whole(value: Number) -> bool:
    return abs(value) <= I64.highest and value == int(value)
