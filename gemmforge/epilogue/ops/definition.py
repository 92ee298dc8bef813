"""The fields that define a pointwise op or a reduction."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from ..fold import Fold

ULP = 2.0**-23  # the largest relative size of one f32 ulp

# float:   floats to a float              number:  integers to an integer, or floats to a float
# integer: integers to an integer         compare: two of one kind, integer or float, to a bool
# logic:   bools to a bool                select:  a bool, then two of the result's kind
# convert: a narrower kind to the one that the op names
# random:  a seed and an element's place, all integers, to a float
Rule = Literal["float", "number", "integer", "compare", "logic", "select", "convert", "random"]

IntegerBounds = tuple[int, int]  # the least and greatest value, both included


@dataclass(frozen=True)
class Accuracy:
    """In a kernel, the error of y = f(x) is at most |y| (relative + growth |x|) + absolute + slope |x|."""

    relative: float = 8 * ULP
    growth: float = 0.0
    absolute: float = 0.0
    slope: float = 0.0
    slope_until: float | None = None  # the |x| beyond which the last term stops growing


@dataclass(frozen=True)
class TurningPoint:
    """The minimum of a function that falls up to `x` and rises after it."""

    x: float
    lower_bound: float  # of the value there


@dataclass(frozen=True)
class KernelFunction:
    """A pointwise function in rendered source, with the same text in both DSLs.

    The body may call other such functions, and the primitives in each DSL's `lib/primitives.py.j2`. It must compile
    to straight-line code, since a branch or a call that is not inlined would stall the MMAs.
    """

    name: str
    parameters: tuple[str, ...]
    body: str


@dataclass(frozen=True)
class Op:
    """A pointwise op. The defaults describe a monotonic primitive of both DSLs, which PyTorch has under that name."""

    name: str
    arity: int
    rule: Rule
    _: KW_ONLY

    # In a recipe.
    symbol: str = ""  # its Python operator; an op with none is called by name
    fold: Fold | None = None  # computes it on constants
    on_integers: str = ""  # of a logic op: the op that its symbol means on integers
    keeps_integers: bool = False  # gives an integer argument back unchanged

    # For each argument: its gradient as an epilogue would spell it, or "" for none. `r` is the result, and `g` the
    # result's gradient. Ties and kinks follow PyTorch.
    derivative: tuple[str, ...] = ()
    exact_argument: bool = False  # the derivative needs `x` as it was, not rounded to 16 bits
    saturates: bool = False  # the derivative subtracts `r` from its limit, which magnifies a rounding of `r`

    # In a kernel.
    infix: bool = False  # printed as `symbol`, not as a call
    function: str = ""  # the function that is called, if not `name`
    takes_literals: bool = False  # the function accepts a plain Python number, as every infix operator does
    body: str = ""  # of the function, as in `KernelFunction`; empty if each DSL has it as a primitive
    fast_body: str = ""  # replaces `body` under `fast_math`
    helpers: tuple[KernelFunction, ...] = ()  # what the body calls, other than ops and primitives
    constants: Mapping[str, float] = field(default_factory=dict)  # what the body reads

    # In the PyTorch baseline: format strings over the arguments.
    pytorch: str = ""  # if neither `symbol` nor `torch.<name>`
    pytorch_with_number: str = ""  # for a commutative op that PyTorch spells differently on a tensor and a number

    # For the planner.
    issue_slots: int = 1  # per element; special functions run at a quarter of the rate of an addition, or less
    bounds: Callable[..., IntegerBounds] | None = None  # of an integer result, from those of the integer arguments
    in_64_bits: bool = False  # its body is wrong in 32, whatever the bounds
    right_identity: int | None = None  # the integer y for which the result is x

    # For the verifier's error bounds.
    accuracy: Accuracy = Accuracy()
    fast_accuracy: Accuracy | None = None  # replaces `accuracy` under `fast_math`
    exact_and_rising: bool = False  # has no rounding error, and never falls as an argument rises
    turning_point: TurningPoint | None = None
    sinusoid: bool = False  # its value and its slope both lie in [-1, 1]
    pole_at_zero: bool = False  # the sign of a zero decides the sign of an infinite result
    never_negative: bool = False  # even with its error, except under `fast_math`

    # For the verifier's test data.
    positive_argument: int | None = None  # which argument should be positive, for a finite result
    keeps_positive: bool = False  # positive arguments give a positive result

    @property
    def parameters(self) -> tuple[str, ...]:
        named = {"select": ("condition", "x", "y"), "random": ("seed", "batch", "line", "column")}
        return named.get(self.rule, ("x", "y", "z")[: self.arity])

    @property
    def function_name(self) -> str:
        return self.function or self.name

    def accuracy_for(self, fast_math: bool) -> Accuracy:
        return self.fast_accuracy if fast_math and self.fast_accuracy else self.accuracy

    def kernel_functions(self, fast_math: bool) -> tuple[KernelFunction, ...]:
        """The functions that rendered source defines for this op."""
        body = self.fast_body if fast_math and self.fast_body else self.body
        return (*self.helpers, KernelFunction(self.function_name, self.parameters, body)) if body else ()


@dataclass(frozen=True)
class Reduction:
    """An op over each group of a value. Recipes and PyTorch both call it by `name`."""

    name: str
    rule: Literal["float", "number"]
    _: KW_ONLY

    # As in `Op`, with the names `group`, and `count` for the elements that each group has.
    derivative: str
    # Over a whole axis, where `r` comes from another launch. `first` marks the element that argmax or argmin names.
    total_derivative: str = ""
    exact_argument: bool = False  # over a whole axis, the derivative needs `x` as it was, not rounded to 16 bits

    # A primitive reduction sets these. The planner builds the others from `base`.
    combiner: str = ""  # the pointwise op that a kernel applies to pairs of elements
    identity: Callable[[float, float], float] | None = None  # pads a partial group; takes the value's bounds
    bounds: Callable[[IntegerBounds, int], IntegerBounds] | None = None  # takes the value's bounds and the group's size
    base: str = ""  # the primitive reduction that a kernel starts with

    # The most that rounding adds, in any order of combining, from the group's size and a magnitude, which is a number
    # or a tensor. None if it adds nothing to the error of the ops that it is built from.
    error: Callable[[int, Any], Any] | None = None
