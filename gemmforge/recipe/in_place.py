"""Which inputs an output may overwrite: those whose elements are each read only where that output is written."""

from dataclasses import replace

from ..epilogue.ir import Acc, Group, Input, Join, Node, Read, Reduce, Split, in_order
from .model import Output, Recipe

# A route is the splits and joins on the path to a node, without the pairs that cancel. It says how columns moved.
# A step is (+1 for a split or -1 for a join, the group without its name).
Route = tuple[tuple[int, Group], ...]


def overwritable_inputs(recipe: Recipe, output: Output) -> tuple[str, ...]:
    result = recipe.program.results[output.name]
    full_size = all(extent and extent.group == 1 for extent in (result.shape.rows, result.shape.cols))
    if recipe.scatters(output) or output.swizzled or not full_size:
        return ()
    nodes = in_order(recipe.program.results.values())
    batched = recipe.stacks_outputs
    return tuple(
        entry.name
        for entry in recipe.inputs
        if (entry.dtype, entry.shape, entry.per_expert) == (output.dtype, result.shape, batched)
        and _read_in_place(entry, result, nodes)
    )


def _read_in_place(entry: Input, result: Node, nodes: list[Node]) -> bool:
    reads: list[Node] = [node for node in nodes if isinstance(node, Read) and node.input == entry]
    if not reads:
        return True
    from_input = _routes(reads, nodes)
    from_acc = _routes([node for node in nodes if isinstance(node, Acc)], nodes)
    if from_input is None or from_acc is None or from_input.get(result) != ():
        return False
    if not _feeds_elementwise(reads, result, nodes):
        return False  # nothing would order one thread's store after another's load
    if result not in from_acc and any(isinstance(node, (Split, Join)) and node.group.chunked for node in nodes):
        return False  # one tile may read the input, and a different one store the result
    # If the input is combined with the product at two different column offsets, two tiles read the same element.
    alignments = {_follow(from_acc[node], _reverse(from_input[node])) for node in from_input if node in from_acc}
    return len(alignments) <= 1


def _routes(sources: list[Node], nodes: list[Node]) -> dict[Node, Route] | None:
    """The route from the sources to each node that they feed, or None if some node has two."""
    routes: dict[Node, Route] = dict.fromkeys(sources, ())
    for node in nodes:
        arriving = {routes[arg] for arg in node.args if arg in routes}
        if len(arriving) > 1:
            return None
        if arriving:
            routes[node] = _follow(arriving.pop(), _step(node))
    return routes


def _feeds_elementwise(sources: list[Node], result: Node, nodes: list[Node]) -> bool:
    fed = set(sources)
    for node in nodes:
        if not isinstance(node, Reduce) and not fed.isdisjoint(node.args):
            fed.add(node)
    return result in fed


def _step(node: Node) -> Route:
    if isinstance(node, (Split, Join)):
        return ((1 if isinstance(node, Split) else -1, replace(node.group, name="")),)
    return ()


def _reverse(route: Route) -> Route:
    return tuple((-way, group) for way, group in reversed(route))


def _follow(route: Route, steps: Route) -> Route:
    for step in steps:
        route = route[:-1] if route[-1:] == _reverse((step,)) else (*route, step)
    return route
