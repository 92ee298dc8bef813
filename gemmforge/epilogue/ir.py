"""The epilogue IR: a typed, shaped graph in which every conversion and group broadcast is explicit."""

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, Protocol, TypeVar

from ..dtypes import Dtype, Kind
from ..errors import Position

Axis = Literal["m", "n"]


@dataclass(frozen=True)
class Extent:
    """One axis of a value: its length is ceil(M or N * `scale` / `group`). The scaling is exact."""

    scale: Fraction = Fraction(1)
    group: int = 1
    part: str = ""  # the weight whose width stands in for N

    @property
    def span(self) -> Fraction:
        """How many of the product's rows or columns one element stands for."""
        return self.group / self.scale

    def count(self, size: int) -> int:
        return math.ceil(size / self.span)


@dataclass(frozen=True)
class Shape:
    """An axis that is None broadcasts."""

    rows: Extent | None = None
    cols: Extent | None = None

    def along(self, axis: Axis) -> Extent | None:
        return self.rows if axis == "m" else self.cols


FULL = Shape(Extent(), Extent())
ALL = 0  # the size of a group that covers its whole axis


@dataclass(frozen=True)
class Group:
    name: str
    axis: Axis
    size: int
    chunked: bool = False  # over the whole width
    run: int = 1  # otherwise, members take turns at this many columns: more than 1 under `within`

    @property
    def whole(self) -> bool:
        return self.size == ALL


@dataclass(frozen=True)
class Input:
    """An argument besides the operands: a Python number (no dtype), a tensor that broadcasts by `shape`, or a table."""

    name: str
    dtype: Dtype | None
    shape: Shape = Shape()
    table: tuple[int | None, ...] = ()  # a table's lengths; None is `any`
    per_expert: bool = False  # has a leading `e`, which the epilogue never sees
    integer: bool = False  # of a Python number
    default: int | float | None = None  # what it reads as where a call passes None
    column_major: bool = False

    @property
    def kind(self) -> Kind:
        return self.dtype.kind if self.dtype else "int" if self.integer else "float"


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """Equal subexpressions are one node, so nodes compare by identity."""

    kind: Kind
    shape: Shape
    position: Position
    args: tuple["Node", ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Acc(Node):
    """The accumulator: the product of a and b."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Node):
    value: bool | int | float


@dataclass(frozen=True, eq=False, kw_only=True)
class Read(Node):
    """An input. A table has one integer argument per dimension."""

    input: Input


@dataclass(frozen=True, eq=False, kw_only=True)
class Coordinate(Node):
    """`row(x)` or `col(x)`. It has the shape of x, and no argument."""

    axis: Axis


@dataclass(frozen=True, eq=False, kw_only=True)
class Batch(Node):
    """Which of the stacked outputs an element belongs to; 0 where they are not stacked."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pointwise(Node):
    """An operation of `ops.POINTWISE`. Along each axis an argument has this node's span, or no extent."""

    op: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Cast(Node):
    """Rounds as a store to `dtype` does, and widens again to that dtype's kind. Takes a float or an integer."""

    dtype: Dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduce(Node):
    op: str  # one of `ops.REDUCTIONS`
    group: Group


@dataclass(frozen=True, eq=False, kw_only=True)
class Total(Node):
    """A reduction over a whole axis, which its shape then lacks. No value with both axes depends on one."""

    op: str  # one of `ops.REDUCTIONS`, argmax or argmin
    axis: Axis


@dataclass(frozen=True, eq=False, kw_only=True)
class Broadcast(Node):
    """Repeats each element `times` along `axis`, and cuts the result to this node's extent.

    Once is enough to turn an extent into another of the same span, as n/2 is to n in pairs.
    """

    axis: Axis
    times: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Split(Node):
    group: Group
    member: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Part(Node):
    """The columns of its argument that belong to the weight which its shape names."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Node):
    """Its arguments have its kind. Each has the members' common span along an axis, or no extent."""

    group: Group


@dataclass(frozen=True)
class Multiple:
    """A rule on a call's size: `extent.count` of N, or of its part's width, is a multiple of `of`."""

    extent: Extent
    of: int
    reason: str


@dataclass(frozen=True)
class Program:
    results: Mapping[str, Node]  # by output, in written order; in YAML, each has both axes or follows a total
    names: Mapping[Node, str]  # the user's name for a value, where it has one
    multiples: tuple[Multiple, ...] = ()
    clamps: frozenset[Node] = frozenset()  # the maxima and minima that were written as clamps, for their gradients


class _HasArgs(Protocol):
    @property
    def args(self) -> tuple[Any, ...]: ...


_Vertex = TypeVar("_Vertex", bound=_HasArgs)  # a Node, or a value of the tile program


def in_order(roots: Iterable[_Vertex], leaves: Container[_Vertex] = ()) -> list[_Vertex]:
    """Every node that the roots need, each after its arguments, up to the `leaves`. Iterative, for long chains."""
    done: dict[_Vertex, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, ready = pending.pop()
        if ready or node in leaves:
            done.setdefault(node)
        elif node not in done:
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))
    return list(done)
