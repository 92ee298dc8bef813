"""The tile program: an epilogue as one CTA computes it, on one subtile."""

from collections.abc import Hashable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from ...dtypes import Dtype
from ...epilogue.ir import Group
from .runs import PLAIN, Runs

Register = Literal["bool", "i32", "i64", "f32"]

STRUCTURAL = ("reduce", "broadcast", "member", "join", "random_words")  # the ops that move values between domains


class Domain(NamedTuple):
    """How many of the accumulator's rows, and of one part's columns, an element stands for."""

    rows: Fraction
    cols: Fraction
    runs: Runs = PLAIN

    def scaled(self, axis: int, factor: Fraction | int) -> "Domain":
        if axis:
            return Domain(self.rows, self.cols * factor, self.runs.scaled(factor))
        return self._replace(rows=self.rows * factor)

    def span(self, axis: int) -> Fraction:
        return self.cols if axis else self.rows

    def period(self, axis: int) -> Fraction:
        """A subtile holds a whole multiple of this many of the accumulator's rows, or of one part's columns."""
        return self.cols * self.runs.period if axis else self.rows

    def after(self, group: Group, joins: bool) -> "Domain":
        """A split or a join within runs."""
        cols = self.cols / group.size if joins else self.cols * group.size
        return Domain(self.rows, cols, self.runs.after(group, joins))


ACCUMULATOR = Domain(Fraction(1), Fraction(1))


class Piece(NamedTuple):
    """Chunk `number` of a value whose columns are cut into `of` equal runs."""

    number: int = 0
    of: int = 1
    part: str = ""  # of a value as wide as the product: the weight whose columns are cut


@dataclass(frozen=True)
class TensorChunk:
    """A piece of an argument or output."""

    name: str
    dtype: Dtype
    storage: str  # its dtype's name where an instruction converts that, else "u8"
    rank: int
    piece: Piece = Piece()  # noqa: RUF009
    written: bool = False
    transposed: bool = False
    row_list: "TensorChunk | None" = None  # the input that scatters this output's rows
    workspace: bool = False  # the call's own, and indexed by the problem's rows
    swizzled: tuple["Value", ...] = ()  # how many rows and columns its flat last dimension holds
    is_table: bool = False


@dataclass(frozen=True, eq=False)
class Value:
    """
    | op                 | detail           | args                         |
    |--------------------|------------------|------------------------------|
    | acc                | which part       |                              |
    | constant           | its value        |                              |
    | number             | an input's name  |                              |
    | given              | a TensorChunk    |                              |
    | size               | a size argument  |                              |
    | batch, k_end       |                  |                              |
    | position           | the axis, 0 or 1 |                              |
    | in_bounds          | the axis         | the problem's extent         |
    | read               | a TensorChunk    | one index for each dimension |
    | reduce             | (axis, combiner) | the value                    |
    | broadcast          | the axis         | the value                    |
    | member             | (member, run)    | an interleaved value         |
    | join               | the run          | the members                  |
    | rounded            | a storage format | the value                    |
    | random_words       |                  | seed, batch, row and counter |
    | element, step      |                  |                              |
    | total              | the combiner     | x at `step`, steps, identity |
    | any other function |                  | its arguments                |
    """

    op: str
    register: Register
    args: tuple["Value", ...] = ()
    detail: Any = None
    domain: Domain | None = None  # None where the whole tile has one value
    varies: tuple[bool, bool] = (False, False)
    bounds: tuple[int, int] = (0, 0)  # of an integer

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"


@dataclass(frozen=True, eq=False)
class OutputStore:
    tensor: TensorChunk
    value: Value
    index: tuple[Value, ...]  # an element whose index is out of range is dropped
    domain: Domain
    segment: int = 0  # whose tiles store it


class Values:
    """Makes values, so that equal ones are the same object."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Value] = {}

    def make(
        self,
        op: str,
        register: Register,
        *args: Value,
        detail: Any = None,
        domain: Domain | None = None,
        varies: tuple[bool, bool] = (True, True),
        bounds: tuple[int, int] = (0, 0),
    ) -> Value:
        """Without a `domain`, the value is pointwise: it varies as its arguments do."""
        if domain is None:
            domain = next((arg.domain for arg in args if arg.domain), None)
            varies = (any(arg.varies[0] for arg in args), any(arg.varies[1] for arg in args))
        # repr tells 0.0 from -0.0, and makes NaN equal to itself.
        key = (op, register, args, repr(detail) if op == "constant" else detail, domain)
        return self._made.setdefault(key, Value(op, register, args, detail, domain, varies, bounds))
