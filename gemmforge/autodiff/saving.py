"""Chooses what the forward pass saves: the fewest bytes from which the backward pass can compute all that it needs.

That is a minimum cut between the forward pass's sources and the values that the gradients use.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from ..dtypes import BF16, BOOL, E2M1, E8M0, F16, F32, I32, I64, Dtype
from ..epilogue import ir
from ..epilogue.ops import POINTWISE, REDUCTIONS
from ..epilogue.totals import is_full
from ..recipe.model import Output, Recipe

_LENGTH = 4096  # of an axis, to weigh vectors against matrices
_SMALL = 8  # a value with this many times fewer elements than the product is kept in f32
_IN, _OUT = 0, 1

Saved = dict[ir.Node, Output | Dtype]  # an output that holds the value already, or the dtype of a new one


def choose_saved(
    recipe: Recipe,
    roots: Sequence[ir.Node],
    forward: Collection[ir.Node],
    storable: Collection[ir.Node],
    outputs: Mapping[ir.Node, Sequence[Output]],
    exact: Sequence[ir.Node],
    has_acc: bool,
) -> Saved:
    """Of the `forward` values, the `storable` ones may be saved. If the backward pass `has_acc`, that is free."""
    import networkx  # slow to import, and most commands derive nothing

    totals: set[ir.Node] = {node for node in forward if isinstance(node, ir.Total)}
    nodes = ir.in_order(roots, totals)
    unrounded = set(ir.in_order([*exact, *(arg for node in nodes if _is_abrupt(node) for arg in node.args)], totals))
    for node in (node for node in nodes if _is_sign_test(node) and node.args[0] not in totals):
        unrounded.update(ir.in_order(node.args[0].args, totals))

    graph, places, computed = networkx.DiGraph(), {}, set(totals)
    graph.add_nodes_from(("source", "sink"))
    numbers = {node: at for at, node in enumerate(nodes)}
    for node, at in numbers.items():
        args = () if node in totals else node.args
        if node not in forward:
            graph.add_edges_from(((numbers[arg], _OUT), "sink") for arg in args if arg in forward)
            continue
        graph.add_edges_from(((numbers[arg], _OUT), (at, _IN)) for arg in args)
        graph.add_edges_from([((at, _OUT), "sink")] * (node in roots))
        if (isinstance(node, ir.Acc) and not has_acc) or not computed.isdisjoint(args):
            computed.add(node)
        cost = {}
        if node in computed and node in storable and _may_be_saved(node):
            places[at] = _place(recipe, node, outputs.get(node, ()), node in unrounded)
            cost["capacity"] = _bytes(node, places[at])
        elif isinstance(node, ir.Read) and not args and node.input.dtype:
            cost["capacity"] = _bytes(node, Output("", node.input.dtype))
        graph.add_edge((at, _IN), (at, _OUT), **cost)
        if not args and (cost or node in computed):
            graph.add_edge("source", (at, _IN))
    # Of equal cuts it gives the one nearest the sink, which leaves the least to compute again.
    _, (before, _) = networkx.minimum_cut(graph, "source", "sink")
    return {nodes[at]: place for at, place in places.items() if (at, _IN) in before and (at, _OUT) not in before}


def _is_sign_test(node: ir.Node) -> bool:
    """Rounding a value keeps its sign."""
    compares = isinstance(node, ir.Pointwise) and POINTWISE[node.op].rule == "compare"
    return compares and isinstance(node.args[1], ir.Constant) and node.args[1].value == 0


def _is_abrupt(node: ir.Node) -> bool:
    """Whether rounding an argument could change its result entirely, so that the passes would disagree."""
    if isinstance(node, ir.Cast):
        return node.dtype.kind != "float" or node.dtype.bits < 16
    op = POINTWISE[node.op] if isinstance(node, ir.Pointwise) else None
    return bool(op and (op.rule == "compare" or op.keeps_integers or op.exact_argument) and not _is_sign_test(node))


def _may_be_saved(node: ir.Node) -> bool:
    """A group's extreme is found again, so that it equals one of the elements that it is compared with."""
    if isinstance(node, ir.Reduce):
        return (REDUCTIONS[node.op].base or node.op) not in ("amax", "amin")
    return not isinstance(node, ir.Broadcast)


def _place(recipe: Recipe, node: ir.Node, outputs: Sequence[Output], unrounded: bool) -> Output | Dtype:
    if node.kind != "float":
        narrow = isinstance(node, ir.Cast) and node.dtype.bits <= 32
        return BOOL if node.kind == "bool" else I32 if narrow else I64
    is_product = isinstance(node.args[0] if isinstance(node, ir.Part) else node, ir.Acc)
    if isinstance(node, ir.Cast) and node.dtype not in (E2M1, E8M0):
        enough = [node.dtype, F32]
    elif unrounded or _share(node) <= 1 / _SMALL:
        enough = [F32]
    elif recipe.a.dtype is F16:  # whose range may not hold a value that the user never meant to store
        enough = [F16, F32] if is_product else [F32, F16]
    else:
        enough = [BF16, F16, F32]
    # Its argument then costs less. An output serves all the same, as it does in PyTorch.
    saturates = isinstance(node, ir.Pointwise) and POINTWISE[node.op].saturates
    return next((output for output in outputs if output.dtype in enough), F32 if saturates else enough[0])


def _share(node: ir.Node) -> float:
    extents = (node.shape.rows, node.shape.cols)
    return math.prod(1 / float(extent.span) if extent else 1 / _LENGTH for extent in extents)


def _bytes(node: ir.Node, place: Output | Dtype) -> int:
    """A new output is written and then read. One that exists is only read."""
    each = place.dtype.storage_bytes if isinstance(place, Output) else 2 * place.storage_bytes
    return math.ceil(each * _share(node) * _LENGTH**2) + is_full(node)
