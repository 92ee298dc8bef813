"""Reductions over whole rows and columns, which no tile can finish alone."""

from collections.abc import Mapping

from .ir import Node, Total, in_order


def is_full(node: Node) -> bool:
    return bool(node.shape.rows and node.shape.cols)


def totals_of_tiles(results: Mapping[str, Node]) -> list[Total]:
    """Those whose argument has both axes, so that each tile contributes to them."""
    return [node for node in in_order(results.values()) if isinstance(node, Total) and is_full(node.args[0])]


def tile_values(results: Mapping[str, Node]) -> dict[str, Node]:
    """What the tiles compute: the outputs that have both axes, and under names that no output has, what is totalled."""
    totalled = {f"total {number}": total.args[0] for number, total in enumerate(totals_of_tiles(results))}
    return {name: node for name, node in results.items() if is_full(node)} | totalled
