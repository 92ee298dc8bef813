"""The floats whose last bit can change a result by a whole step, as that of 21 / 7 does in `floor(21 / 7)`.

Kernels take the trouble to get those right, and the reference rounds them to f32 as a kernel does.
"""

from collections.abc import Iterable

from ..dtypes import E8M0, Dtype
from .ir import Cast, Node, Pointwise, Total, in_order
from .ops import POINTWISE


def deciding_values(stores: Iterable[tuple[Node, Dtype]]) -> set[Node]:
    """`stores` has each output's value and dtype."""
    stores = list(stores)
    found = {node for node, dtype in stores if _has_steps(dtype)}
    for node in reversed(in_order(node for node, _ in stores)):
        if node in found or _decides(node):
            found.update(node.args)
    return {node for node in found if node.kind == "float"}


def _has_steps(dtype: Dtype) -> bool:
    return dtype.kind != "float" or dtype is E8M0  # which rounds up, as `ceil` does


def _decides(node: Node) -> bool:
    if isinstance(node, Pointwise):
        return POINTWISE[node.op].rule == "compare" or POINTWISE[node.op].keeps_integers
    if isinstance(node, Total):
        return node.op in ("argmax", "argmin")
    return isinstance(node, Cast) and _has_steps(node.dtype)
