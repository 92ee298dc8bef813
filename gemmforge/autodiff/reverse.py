"""Reverse-mode differentiation of one epilogue. The result is a graph, which is later cut into kernels.

Gradients have no whole width where `b` has parts: each part has its own. They may also lack an axis along which they
are constant. Under `ragged_m` no sum runs over rows, since each expert needs its own, so gradients keep that axis.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from ..epilogue import ir
from ..epilogue.infer import Builder
from ..epilogue.ops import POINTWISE, REDUCTIONS
from ..epilogue.ops.arithmetic import CLAMP_DERIVATIVES
from ..epilogue.parse import expand
from ..epilogue.parts import part_of
from ..epilogue.shapes import with_extent
from ..recipe.model import Recipe
from .parts import PartViews

AXES: tuple[ir.Axis, ...] = ("n", "m")
Piece = tuple[ir.Node, str]  # a value, and one of the parts that it spans or ""


class Reverse:
    """`results` are the recipe's, copied into `build`."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.build = build = Builder(recipe.position("epilogue"), recipe.groups, spans_kernels=True)
        copies: dict[ir.Node, ir.Node] = {}
        for node in ir.in_order(recipe.program.results.values()):
            build.position = node.position
            copies[node] = build.copy(node, [copies[arg] for arg in node.args])
        self.results = {name: copies[node] for name, node in recipe.program.results.items()}
        self.names = {copies[node]: name for node, name in recipe.program.names.items()}
        self.nodes = ir.in_order(self.results.values())
        self.views = PartViews(build, recipe.b.parts, [node for node in self.nodes if isinstance(node, ir.Total)])
        self.exact: list[ir.Node] = []  # forward values that the derivative needs unrounded
        self.lengths: dict[ir.Input, tuple[ir.Axis, str]] = {}  # numbers that hold M, N or a part's width
        self._clamps = {copies[node] for node in recipe.program.clamps}
        self._active: set[ir.Node] = set()
        self._sums: dict[Piece, dict[Hashable, tuple[list[ir.Axis], ir.Node]]] = defaultdict(dict)
        self._members: dict[Piece, dict[ir.Group, dict[int, ir.Node]]] = defaultdict(dict)

    def run(self, seeds: Mapping[str, ir.Node], wanted: Collection[ir.Node]) -> dict[Piece, ir.Node]:
        """From the gradients of some outputs, those of the `wanted` reads and of `acc`. What is missing is zero."""
        for node in self.nodes:
            if node in wanted or (node.kind != "bool" and not self._active.isdisjoint(node.args)):
                self._active.add(node)
        for name, seed in seeds.items():
            for part in self.views.parts_in(result := self.results[name]):
                self._send(result, part, self.views.of(seed, part), self.views.of(result, part).shape)
        found = {}
        for node in reversed(self.nodes):
            self.build.position = node.position
            for part in self.views.parts_in(node):
                if (gradient := self._collect(node, part)) is None:
                    continue
                if own := node.input.name if isinstance(node, ir.Read) else self.names.get(node):
                    self.names.setdefault(gradient, "_".join(filter(None, ["d", own[:60], part[:30]])))
                if node in wanted:
                    found[node, part] = gradient
                else:
                    self._propagate(node, part, gradient)
        return found

    def stretched(self, value: ir.Node, shape: ir.Shape, axes: Iterable[ir.Axis] = AXES) -> ir.Node:
        """With those of the shape's axes that it lacks."""
        for axis in axes:
            if (extent := shape.along(axis)) and not value.shape.along(axis):
                place = self.build.coordinate(replace(value, shape=with_extent(ir.Shape(), axis, extent)), axis)
                value = expand("where(place < 0, 0, x)", self.build, {"place": place, "x": value}, {})
        return value

    def _fitted(self, value: ir.Node, shape: ir.Shape) -> ir.Node:
        for axis in AXES:
            if (extent := shape.along(axis)) and value.shape.along(axis):
                value = self.build.broadcast(value, axis, extent)
        return value

    def _send(self, node: ir.Node, part: str, gradient: ir.Node, over: ir.Shape) -> None:
        """`gradient` is for each element of `over`, along which the node may have been broadcast."""
        if node not in self._active:
            return
        axes = [axis for axis in AXES if over.along(axis) and not node.shape.along(axis)]
        gradient = self.stretched(self._fitted(self.build.convert(gradient, "float"), over), over, axes)
        axes = [axis for axis in axes if (axis, self.recipe.problem) != ("m", "ragged_m")]
        # Terms that one tile holds are added before they are summed, since each sum crosses threads.
        extents = [(axis, extent) for axis in axes if (extent := over.along(axis))]
        key = tuple((axis, extent.span, self._segment(extent.part)) for axis, extent in extents)
        sums = self._sums[node, part if self.views.spans_parts(node) else ""]
        sums[key] = axes, self.build.apply("add", sums[key][1], gradient) if key in sums else gradient

    def _segment(self, part: str) -> tuple[str, ...]:
        return next((segment for segment in self.recipe.segments if part in segment), ())

    def _collect(self, node: ir.Node, part: str) -> ir.Node | None:
        build, terms = self.build, []
        for axes, term in self._sums.pop((node, part), {}).values():
            terms.append(functools.reduce(functools.partial(build.total, "sum"), axes, term))
        for group, members in self._members.pop((node, part), {}).items():
            terms.append(build.join([members.get(at, build.constant(0.0)) for at in range(group.size)], group))
        if not terms:
            return None
        shape = self.views.of(node, part).shape
        return functools.reduce(functools.partial(build.apply, "add"), (self._fitted(term, shape) for term in terms))

    def _propagate(self, node: ir.Node, part: str, gradient: ir.Node) -> None:
        build, result = self.build, self.views.of(node, part)
        args = [self.views.of(arg, part) for arg in node.args]
        match node:
            case ir.Pointwise():
                op = POINTWISE[node.op]
                values = {**dict(zip(op.parameters, args, strict=True)), "r": result, "g": gradient}
                rules = CLAMP_DERIVATIVES[node.op] if node in self._clamps else op.derivative
                for arg, rule in zip(node.args, rules, strict=False):
                    if rule and arg in self._active:
                        self._send(arg, part, expand(rule, build, values, {}), result.shape)
            case ir.Cast():
                self._send(node.args[0], part, gradient, result.shape)
            case ir.Part():
                self._send(node.args[0], part_of(node), gradient, result.shape)
            case ir.Reduce():
                extent = args[0].shape.along(node.group.axis)
                assert extent
                place = build.coordinate(replace(result, shape=_only(result.shape, node.group.axis)), node.group.axis)
                counted = {"length": self._length(node.group.axis, extent), "size": build.constant(node.group.size)}
                count = expand("minimum(length - place * size, size)", build, {**counted, "place": place}, {})
                values = {"x": args[0], "r": result, "g": gradient, "count": count}
                spread = expand(REDUCTIONS[node.op].derivative, build, values, {"group": node.group})
                self._send(node.args[0], part, spread, args[0].shape)
            case ir.Total() if node.op in REDUCTIONS:
                self._through_total(node, part, gradient)
            case ir.Broadcast():
                if node.times > 1:
                    group = ir.Group(f"{node.axis}{node.times}", node.axis, node.times)
                    gradient = build.reduce("sum", self.stretched(gradient, result.shape, [node.axis]), group)
                self._send(node.args[0], part, gradient, args[0].shape)
            case ir.Split():
                members = self._members[node.args[0], part].setdefault(replace(node.group, name=""), {})
                members[node.member] = self.stretched(gradient, result.shape, ["n"])
            case ir.Join():
                self._through_join(node, part, gradient)

    def _through_join(self, node: ir.Join, part: str, gradient: ir.Node) -> None:
        members = self.build.split(self.stretched(gradient, self.views.of(node, part).shape, ["n"]), node.group)
        over = with_extent(node.shape, "n", members[0].shape.cols)
        for arg, member in zip(node.args, members, strict=True):
            self._send(arg, part, member, over)

    def _through_total(self, node: ir.Total, part: str, gradient: ir.Node) -> None:
        build, views, reduction, (arg,) = self.build, self.views, REDUCTIONS[node.op], node.args
        x = views.of(arg, part) if part else arg  # a total along n takes all parts at once
        extent = x.shape.along(node.axis)
        assert extent
        values = {"x": x, "r": views.of(node, part), "g": gradient, "count": self._length(node.axis, extent)}
        if reduction.total_derivative:
            views.totals.append(winner := build.total(f"arg{node.op[1:]}", arg, node.axis))
            self.names.setdefault(winner, f"arg{node.op[1:]}")
            values["first"] = build.apply("eq", build.coordinate(x, node.axis), views.of(winner, part))
        group = ir.Group(f"all_{node.axis}", node.axis, ir.ALL)
        spread = expand(reduction.total_derivative or reduction.derivative, build, values, {"group": group})
        for each in [part] if part else views.parts_in(arg):
            self.exact += [views.of(arg, each)] * reduction.exact_argument
            self._send(arg, each, views.of(spread, each), views.of(arg, each).shape)

    def _length(self, axis: ir.Axis, extent: ir.Extent) -> ir.Node:
        parts: Sequence[str] = [extent.part] if extent.part or axis == "m" else self.recipe.b.parts or [""]
        sources = [ir.Input(f"length {part or axis}", None, integer=True) for part in parts]
        self.lengths |= {source: (axis, part) for source, part in zip(sources, parts, strict=True)}
        size = functools.reduce(functools.partial(self.build.apply, "add"), map(self.build.read, sources))
        times, over = extent.span.denominator, extent.span.numerator
        text = f"size * {times}" if times > 1 else "size"
        return expand(f"({text} + {over - 1}) // {over}" if over > 1 else text, self.build, {"size": size}, {})


def _only(shape: ir.Shape, axis: ir.Axis) -> ir.Shape:
    return with_extent(ir.Shape(), axis, shape.along(axis))
