"""Operations on constants, worked out only where no rounding is involved."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

Number = bool | int | float

_EXACT: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "abs": abs,
    "to_int": int,
    "both": operator.and_,
    "either": operator.or_,
    "invert": operator.not_,
    "floordiv": lambda x, y: x // y if y else 0,
    "mod": lambda x, y: x % y if y else 0,
    "where": lambda condition, x, y: x if condition else y,
}
_ORDERING: dict[str, Callable[..., Any]] = {
    "maximum": max,
    "minimum": min,
    "relu": lambda x: max(x, type(x)()),
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
}


def to_f32(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def fold(op: str, values: Sequence[Number]) -> Number | None:
    """The result, or None where f32 and exact arithmetic might disagree on it."""
    if op in _EXACT:
        return _EXACT[op](*values)
    if op == "to_float":  # like a float literal, it is rounded to f32 where it is used
        return float(values[0])
    if any(isinstance(value, float) and to_f32(value) != value for value in values):
        return None
    if op in _ORDERING:
        return _ORDERING[op](*values)
    if op not in _ARITHMETIC or not all(map(math.isfinite, values)) or (op == "div" and values[1] == 0):
        return None
    result = _ARITHMETIC[op](*values)
    if isinstance(result, float) and to_f32(result) != _ARITHMETIC[op](*map(Fraction, values)):
        return None
    return result


def exact_reciprocal(value: float) -> float | None:
    """Of a power of two, where both are normal numbers in f32."""
    is_power_of_two = math.isfinite(value) and abs(math.frexp(value)[0]) == 0.5
    return 1 / value if is_power_of_two and 2.0**-126 <= abs(value) <= 2.0**126 else None


def exact_power(base: Number, exponent: int) -> float | None:
    if base == 0 or not math.isfinite(base):
        return None
    power = Fraction(base) ** exponent
    return float(power) if abs(power) < 2**128 and to_f32(float(power)) == power else None
