"""Rules on a whole epilogue: what a chunked split forbids, and what a call's N must be a multiple of."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..errors import Position, RecipeError, quote
from .chunks import find_chunks
from .ir import Acc, Broadcast, Coordinate, Extent, Group, Join, Multiple, Node, Read, Reduce, Split, Total, in_order
from .parts import part_of
from .shapes import describe_extent
from .totals import tile_values


def check_split_group(function: str, group: Group, position: Position) -> None:
    """`function` is split or join."""
    if group.axis != "n" or group.size not in (2, 4):
        raise RecipeError(
            position,
            f"{function} takes a group of 2 or 4 along n, "
            f"but {quote(group.name)} is {group.size or 'all'} along {group.axis}",
            "Declare one such as pair: {axis: n, size: 2}.",
        )


def check_chunked_splits(nodes: Sequence[Node], parts: Sequence[str]) -> None:
    """Refuses a reduction along n before a chunked split of acc, since a tile then holds columns of every chunk."""
    for node in nodes if parts else ():
        if isinstance(node, Split | Join) and node.group.chunked and not part_of(node):
            raise RecipeError(
                node.position,
                "a chunk of the whole width may lie across the weights in `parts`",
                "Take the weights apart with parts(x) first.",
            )
    whole: set[Node] = set()  # depend on acc by a path with no chunked split
    split = None
    for node in nodes:
        if isinstance(node, Acc) or not (isinstance(node, Total) or whole.isdisjoint(node.args)):
            if isinstance(node, Split) and node.group.chunked:
                split = split or node
            else:
                whole.add(node)
    for node in nodes:
        if split and node in whole and isinstance(node, Reduce) and node.group.axis == "n":
            raise RecipeError(
                node.position,
                f"this {node.op} runs along n before acc is split in chunks, at line {split.position.line}",
                f'Reduce the members of the split, or give "{split.group.name}" the order interleaved.',
            )


def find_multiples(results: Mapping[str, Node], packed: Collection[str], parts: Sequence[str]) -> tuple[Multiple, ...]:
    """`packed` names the outputs that hold two columns in a byte."""
    rules = _rules_of_widths(in_order(results.values()))
    for rule in _rules_of_chunks(results, packed):
        exact = (other for other in rules if (other.extent.group, other.extent.part) == (1, rule.extent.part))
        if width_step(exact) % width_step([rule]) and rule not in rules:
            rules.append(rule)
    if not parts:
        return tuple(rules)
    # The whole width is computed weight by weight, so each of them has to keep its rules.
    rules += _rules_of_parts(results, packed)
    each = ((rule, name) for rule in rules for name in ([rule.extent.part] if rule.extent.part else parts))
    return tuple(dict.fromkeys(replace(rule, extent=replace(rule.extent, part=name)) for rule, name in each))


def _rules_of_parts(results: Mapping[str, Node], packed: Collection[str]) -> Iterator[Multiple]:
    spans = {node.shape.cols.span for node in in_order(results.values()) if node.shape.cols and not part_of(node)}
    spans |= {2 * cols.span for name in packed if (cols := results[name].shape.cols) and not cols.part}
    if (columns := math.lcm(*(span.numerator for span in spans))) > 1:
        yield Multiple(Extent(), columns, f"groups of {columns} columns must not straddle two parts")


def _rules_of_widths(nodes: Sequence[Node]) -> list[Multiple]:
    rules: dict[tuple[Extent, int], Multiple] = {}

    def require(extent: Extent, of: int, reason: str) -> None:
        if (extent.span * of).numerator > 1:  # otherwise every N meets it
            rules.setdefault((extent, of), Multiple(extent, of, reason))

    chunks: dict[Node, int] = {}  # how many pieces a chunked join has laid side by side
    for node in nodes:
        chunks[node] = pieces = max((chunks[arg] for arg in node.args), default=1)
        if (cols := node.shape.cols) is None:
            continue
        whole = Extent(part=cols.part)
        if isinstance(node, Read) and not node.args:
            require(whole, cols.scale.denominator, f"{node.input.name} has the width {describe_extent(cols, 'n')}")
        elif isinstance(node, Coordinate) and cols.group == 1:  # col(x) keeps x's width, even if x is unused
            require(whole, cols.scale.denominator, f"the epilogue counts {describe_extent(cols, 'n')} columns")
        elif isinstance(node, Join):
            if (within := node.group.size * node.group.run) > node.group.size:
                require(
                    cols, within, f"the epilogue joins {describe_extent(cols, 'n')} columns within runs of {within}"
                )
                if pieces > 1:
                    reason = f"runs of {within} must not straddle the members of a chunked join"
                    require(replace(cols, scale=cols.scale / pieces), within, reason)
            if cols.group > 1:
                whole_groups = (cols.span * node.group.size).numerator
                require(whole, whole_groups, "a join of reduced values needs whole groups")
            if node.group.chunked:
                chunks[node] *= node.group.size
        elif isinstance(node, Split | Reduce) and node.group.axis == "n":
            source, size = node.args[0].shape.cols, node.group.size * node.group.run
            assert source
            if isinstance(node, Split):
                how = f"within runs of {size}" if node.group.run > 1 else f"by {size}"
                require(source, size, f"the epilogue splits {describe_extent(source, 'n')} columns {how}")
            if node.group.chunked:
                chunks[node] = max(1, pieces // size)
            elif pieces > 1:
                member = replace(source, scale=source.scale / pieces)
                require(member, size, f"groups of {size} must not straddle the members of a chunked join")
    return list(rules.values())


def _rules_of_chunks(results: Mapping[str, Node], packed: Collection[str]) -> Iterator[Multiple]:
    """A value's chunks must be equally wide, and no group or packed byte may straddle two of them."""
    for name, cuts in find_chunks(values := tile_values(results)).items():
        for node, used in cuts.items():
            cols, of = node.shape.cols, max(used)
            if cols is None or of == 1:
                continue
            why = f"a chunked group cuts {describe_extent(cols, 'n')} columns into {of} chunks"
            yield Multiple(cols, of, why)
            units = {2: f"whole bytes of {name}"} if node is values[name] and name in packed else {}
            if isinstance(node, Reduce) and node.group.axis == "n":
                units[1] = f"whole groups of {node.group.size}"
            elif isinstance(node, Broadcast) and node.axis == "n":
                units[node.times] = f"whole groups of {node.times}"
            elif isinstance(node, Join) and not node.group.chunked:
                units[node.group.size * node.group.run] = f"whole groups of {node.group.size * node.group.run}"
            elif isinstance(node, Split) and node.group.run > 1:
                units[node.group.run] = f"whole runs of {node.group.run}"
            for columns, what in units.items():
                yield Multiple(
                    Extent(part=cols.part), (cols.span * columns * of).numerator, f"{why}, and each must hold {what}"
                )


def broken_rule(multiples: Iterable[Multiple], n: int, part: str = "") -> Multiple | None:
    """`n` is the width of that part, if one is named."""
    return next((rule for rule in multiples if rule.extent.part == part and rule.extent.count(n) % rule.of), None)


def width_step(multiples: Iterable[Multiple]) -> int:
    """A step such that any N that is a multiple of it meets all the rules."""
    return math.lcm(*((rule.extent.span * rule.of).numerator for rule in multiples))
