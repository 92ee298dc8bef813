"""What the epilogue does with each input, and so which data will exercise it."""

from collections.abc import Callable, Iterable

from ..epilogue import ir

ANY_LENGTH = 37  # given to a table's dimension of `any`

_NEEDS_POSITIVE = {"log": 0, "log2": 0, "log1p": 0, "sqrt": 0, "rsqrt": 0, "pow": 0, "div": 1, "floordiv": 1, "mod": 1}
_KEEPS_POSITIVE = ("add", "mul", "div", "maximum", "minimum", "where", "to_float")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def positive_inputs(program: ir.Program) -> set[str]:
    """Those that reach a root, a logarithm or a divisor through operations that keep a positive sign."""
    needs = [
        node.args[_NEEDS_POSITIVE[node.op]]
        for node in ir.in_order(program.results.values())
        if isinstance(node, ir.Pointwise) and node.op in _NEEDS_POSITIVE
    ]

    def keeps_sign(node: ir.Node) -> bool:
        return node.op in _KEEPS_POSITIVE if isinstance(node, ir.Pointwise) else True

    return {node.input.name for node in _sources(needs, keeps_sign) if isinstance(node, ir.Read)}


def index_ranges(program: ir.Program, m: int, n: int) -> dict[str, int]:
    """For integer inputs that index a table or meet a coordinate, the length of that axis."""
    ranges = {}
    for node in ir.in_order(program.results.values()):
        if isinstance(node, ir.Read):
            for index, length in zip(node.args, node.input.table, strict=True):
                ranges.update(dict.fromkeys(_integer_inputs([index]), length or ANY_LENGTH))
        elif isinstance(node, ir.Pointwise) and node.op in _COMPARISONS:
            for source in _sources(node.args, _is_integer):
                if isinstance(source, ir.Coordinate):
                    count = (source.shape.along(source.axis) or ir.Extent()).count(m if source.axis == "m" else n)
                    ranges.update(dict.fromkeys(_integer_inputs(node.args), max(1, count)))
    return ranges


def _is_integer(node: ir.Node) -> bool:
    return node.kind == "int"


def _integer_inputs(roots: Iterable[ir.Node]) -> list[str]:
    return [node.input.name for node in _sources(roots, _is_integer) if isinstance(node, ir.Read) and _is_integer(node)]


def _sources(roots: Iterable[ir.Node], through: Callable[[ir.Node], bool]) -> list[ir.Node]:
    """The roots and what they are made of, as far as `through` allows, and never a table's indices."""
    seen: dict[ir.Node, None] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen[node] = None
            if through(node) and not isinstance(node, ir.Read):
                pending.extend(node.args)
    return list(seen)
