"""How many chunks each value is computed in.

A chunked `split` or `join` pairs columns that lie far apart, so a tile holds a run of columns from each chunk of the
product. Every output of that kernel is then made chunk by chunk, whether or not it is split itself.
"""

from collections.abc import Mapping, Sequence

from .ir import Acc, Join, Node, Split, in_order

PARTS = (1, 2, 4, 8, 16)  # how many chunks the product may be computed in
PIECES = (1, 2, 4, 8, 16, 32, 64)  # how many chunks an output may be computed in
_MOST_CHUNKS = 4096

# For each node, and each number of chunks that it is cut into: a bit mask of the chunks that are used.
Cuts = dict[Node, dict[int, int]]


def find_chunks(results: Mapping[str, Node]) -> dict[str, Cuts]:
    """Each output's cuts, with the product in the fewest chunks. Empty if nothing is chunked, or no cut suits all."""
    if not any(isinstance(node, Split | Join) and node.group.chunked for node in in_order(results.values())):
        return {}
    choices = {name: _choices(result) for name, result in results.items()}
    for parts in PARTS:
        if all(parts in by_parts for by_parts in choices.values()):
            return {name: by_parts[parts] for name, by_parts in choices.items()}
    return {}


def _choices(result: Node) -> dict[int, Cuts]:
    """The coarsest way to cut an output, for each number of the product's chunks that allows one."""
    nodes = in_order([result])
    choices: dict[int, Cuts] = {}
    for count in PIECES:
        if cuts := _cut(nodes, count):
            of_product = {of for node, used in cuts.items() if isinstance(node, Acc) for of in used}
            for parts in PARTS:
                if of_product <= {parts}:
                    choices.setdefault(parts, cuts)
    return choices


def _cut(nodes: Sequence[Node], count: int) -> Cuts | None:
    """Follows `count` chunks of the last node back to the leaves. None if one would span members of a chunked join."""
    cuts: Cuts = {nodes[-1]: {count: 2**count - 1}}
    for node in reversed(nodes):
        for of, used in cuts.get(node, {}).items():
            if isinstance(node, Split) and node.group.chunked:
                of, uses = of * node.group.size, [used << node.member * of]
            elif isinstance(node, Join) and node.group.chunked:
                of //= node.group.size
                uses = [(used >> member * of) % 2**of for member in range(node.group.size)]
            else:
                uses = [used] * len(node.args)
            if not 0 < of <= _MOST_CHUNKS:
                return None
            for arg, bits in zip(node.args, uses, strict=True):
                if bits and arg.shape.cols:
                    own = cuts.setdefault(arg, {})
                    own[of] = own.get(of, 0) | bits
    return cuts
