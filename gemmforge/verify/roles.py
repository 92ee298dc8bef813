"""What the epilogue does with each input, and so which data will exercise it."""

from collections.abc import Callable, Iterable, Mapping

from ..dtypes import I64
from ..epilogue import ir
from ..epilogue.ops import POINTWISE

ANY_LENGTH = 37  # given to a table's dimension of `any`


def positive_inputs(program: ir.Program) -> set[str]:
    """Those that reach a root, a logarithm or a divisor through operations that keep a positive sign."""
    needs = [
        node.args[index]
        for node in ir.in_order(program.results.values())
        if isinstance(node, ir.Pointwise) and (index := POINTWISE[node.op].positive_argument) is not None
    ]

    def keeps_sign(node: ir.Node) -> bool:
        return POINTWISE[node.op].keeps_positive if isinstance(node, ir.Pointwise) else True

    return {node.input.name for node in _sources(needs, keeps_sign) if isinstance(node, ir.Read)}


def seed_inputs(program: ir.Program) -> set[str]:
    """Those of 64 bits that are a seed as they are, so that every bit of them counts."""
    nodes = ir.in_order(program.results.values())
    seeds = [node.args[0] for node in nodes if isinstance(node, ir.Pointwise) and POINTWISE[node.op].rule == "random"]
    return {seed.input.name for seed in seeds if isinstance(seed, ir.Read) and seed.input.dtype in (None, I64)}


def index_ranges(program: ir.Program, m: int, widths: Mapping[str, int]) -> dict[str, int]:
    """For integer inputs that index a table or meet a coordinate, the length of that axis."""
    ranges = {}
    for node in ir.in_order(program.results.values()):
        if isinstance(node, ir.Read):
            for index, length in zip(node.args, node.input.table, strict=True):
                ranges.update(dict.fromkeys(_integer_inputs([index]), length or ANY_LENGTH))
        elif isinstance(node, ir.Pointwise) and POINTWISE[node.op].rule == "compare":
            for source in _sources(node.args, _is_integer):
                if isinstance(source, ir.Coordinate):
                    extent = source.shape.along(source.axis) or ir.Extent()
                    count = extent.count(m if source.axis == "m" else widths[extent.part])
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
