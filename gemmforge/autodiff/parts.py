"""Values as one of the weights in `parts` sees them, so that a backward kernel needs none of the whole width."""

import functools
from collections.abc import Iterable, Sequence

from ..epilogue import ir
from ..epilogue.infer import Builder
from ..epilogue.ops import REDUCTIONS
from ..epilogue.parts import part_of


class PartViews:
    """`totals` are those of the forward pass, which stay as they are."""

    def __init__(self, build: Builder, parts: Sequence[str], totals: list[ir.Node]) -> None:
        self._build, self._parts, self.totals = build, parts, totals
        self._pushed: dict[tuple[ir.Node, str], ir.Node] = {}

    def spans_parts(self, node: ir.Node) -> bool:
        return bool(self._parts and node.shape.cols and not part_of(node))

    def parts_in(self, node: ir.Node) -> Sequence[str]:
        return self._parts if self.spans_parts(node) else [""]

    def of(self, node: ir.Node, part: str) -> ir.Node:
        return self._build.part(node, part) if self.spans_parts(node) else node

    def push(self, roots: Iterable[ir.Node]) -> None:
        """Rewrites all that the roots need, so that `parts` applies only to acc, inputs, coordinates and totals."""
        for node in ir.in_order(roots):
            self._build.position = node.position
            for part in self.parts_in(node):
                if (node, part) not in self._pushed:
                    self._pushed[node, part] = self._rewritten(node, part)

    def is_pushed(self, node: ir.Node) -> bool:
        return (node, self.parts_in(node)[0]) in self._pushed

    def pushed(self, node: ir.Node, part: str = "") -> ir.Node:
        return self._pushed[node, part if self.spans_parts(node) else ""]

    def _rewritten(self, node: ir.Node, part: str) -> ir.Node:
        build = self._build
        if not (self._parts and node.args) or node in self.totals:
            return self.of(node, part)
        if isinstance(node, ir.Part):
            return self.pushed(node.args[0], part_of(node))
        if isinstance(node, ir.Total) and node.axis == "n" and self.spans_parts(node.args[0]):
            totals = (build.total(node.op, self.pushed(node.args[0], each), "n") for each in self._parts)
            return functools.reduce(functools.partial(build.apply, REDUCTIONS[node.op].combiner), totals)
        return build.copy(node, [self.pushed(arg, part) for arg in node.args])
