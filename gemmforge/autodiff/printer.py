"""Prints a program as the epilogue that a person would write for it."""

import ast
from collections import Counter

from ..epilogue import ir
from ..epilogue.ops import POINTWISE
from ..epilogue.parts import part_of
from ..epilogue.shapes import describe
from ..recipe.model import Recipe
from .names import Names

_LONGEST_TERM = 56  # a longer one gets a line of its own


def epilogue_text(recipe: Recipe) -> str:
    return _Printer(recipe).text()


class _Printer:
    """Conversions and broadcasts are implicit, as in YAML. Python's own printer places the brackets."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._results = recipe, recipe.program.results
        self._nodes = ir.in_order(self._results.values())
        self._names = Names([*(item.name for item in recipe.inputs), *self._results])
        self._texts: dict[ir.Node, str] = {}
        self._members: dict[tuple[ir.Node, ir.Group | None], list[str]] = {}
        self._lines: list[str] = []

    def text(self) -> str:
        uses = Counter(_explicit(arg) for node in self._nodes if _explicit(node) is node for arg in node.args)
        stored = {node: name for name, node in list(self._results.items())[::-1]}
        for node in self._nodes:
            text = self._expression(node)
            wish = stored.get(node) or self._recipe.program.names.get(node)
            is_plain = text.isidentifier() or isinstance(node, ir.Constant) or _explicit(node) is not node
            if not is_plain and (wish or (uses[node] > 1 and node.args) or len(text) > _LONGEST_TERM):
                name = stored.get(node) or self._names.new(wish or "t")
                self._lines.append(f"{name} = {text}")
                text = name
            self._texts[node] = text
        copies = [f"{name} = {self._texts[node]}" for name, node in self._results.items() if self._texts[node] != name]
        return "\n".join([*self._lines, *copies])

    def _expression(self, node: ir.Node) -> str:
        args = [self._texts[arg] for arg in node.args]
        match node:
            case _ if _explicit(node) is not node:
                return args[0]
            case ir.Constant():
                return repr(node.value)
            case ir.Read():
                return f"{node.input.name}[{', '.join(args)}]" if args else node.input.name
            case ir.Coordinate():
                return f"{'row' if node.axis == 'm' else 'col'}({self._like(node.shape)})"
            case ir.Pointwise(op="philox"):
                return f"uniform({args[0]}, {self._like(node.shape)})"
            case ir.Pointwise() if symbol := POINTWISE[node.op].symbol:
                spelled = f"({args[0]}) {symbol} ({args[1]})" if args[1:] else f"{symbol}({args[0]})"
                return ast.unparse(ast.parse(spelled))
            case ir.Pointwise():
                return f"{node.op}({', '.join(args)})"
            case ir.Cast():
                return f"cast({args[0]}, {node.dtype})"
            case ir.Reduce():
                return f"{node.op}({args[0]}, {node.group.name})"
            case ir.Total():
                whole = next(group for group in self._recipe.groups if group.whole and group.axis == node.axis)
                return f"{node.op}({args[0]}, {whole.name})"
            case ir.Join():
                return f"join({', '.join(args)}, {node.group.name})"
            case ir.Split() | ir.Part():
                return self._member(node)
        return "acc" if isinstance(node, ir.Acc) else "0"

    def _member(self, node: ir.Split | ir.Part) -> str:
        group, (whole,), parts = node.group if isinstance(node, ir.Split) else None, node.args, self._recipe.b.parts

        def place(each: ir.Node) -> int:
            return each.member if isinstance(each, ir.Split) else parts.index(part_of(each))

        if (whole, group) not in self._members:
            names = ["_"] * (group.size if group else len(parts))
            for each in self._nodes:
                if type(each) is type(node) and each.args == node.args and getattr(each, "group", None) == group:
                    wish = self._recipe.program.names.get(each, "t")
                    names[place(each)] = wish if self._results.get(wish) is each else self._names.new(wish)
            source = f"split({self._texts[whole]}, {group.name})" if group else f"parts({self._texts[whole]})"
            self._lines.append(f"{', '.join(names)} = {source}")
            self._members[whole, group] = names
        return self._members[whole, group][place(node)]

    def _like(self, shape: ir.Shape) -> str:
        """A value of that shape, or the shape itself if there is none."""
        found = [item.name for item in self._recipe.inputs if item.shape == shape] + ["acc"] * (shape == ir.FULL)
        found += [text for node, text in self._texts.items() if _explicit(node).shape == shape and text.isidentifier()]
        return found[0] if found else describe(shape, self._recipe.groups)


def _explicit(node: ir.Node) -> ir.Node:
    while isinstance(node, ir.Broadcast) or (isinstance(node, ir.Pointwise) and POINTWISE[node.op].rule == "convert"):
        node = node.args[0]
    return node
