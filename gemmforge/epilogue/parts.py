"""Which of the weights in `parts` meet in one operation, and so are multiplied in one tile.

Weights that meet form a segment. Its tiles take the same columns from each of them, and a kernel's tiles run through
one segment after another.
"""

from collections.abc import Mapping, Sequence

from .ir import Node, in_order
from .totals import tile_values

Segment = tuple[str, ...]


def find_segments(results: Mapping[str, Node], parts: Sequence[str]) -> tuple[Segment, ...]:
    """In the order of `parts`, without the weights that no output needs."""
    if not parts:
        return ()
    whole = any(not part_of(result) for result in tile_values(results).values())
    together = {name: {name} for name in parts if whole}
    for node in in_order(results.values()):
        if names := {name for each in (node, *node.args) if (name := part_of(each))}:
            names = names.union(*(together.get(name, ()) for name in names))
            together.update(dict.fromkeys(names, names))
    return tuple(dict.fromkeys(tuple(sorted(together[name], key=parts.index)) for name in parts if name in together))


def part_of(node: Node) -> str:
    return node.shape.cols.part if node.shape.cols else ""


def padded(segments: Sequence[Segment]) -> tuple[Segment, ...]:
    """Every tile has room for the same power of two of weights. A shorter segment repeats its last one."""
    room = 1 << (max(map(len, segments), default=1) - 1).bit_length()
    return tuple(segment + segment[-1:] * (room - len(segment)) for segment in segments)
