"""Constant folding, done only where the result involves no rounding."""

import math
import struct
from collections.abc import Callable
from fractions import Fraction
from typing import Any

Number = bool | int | float
Fold = Callable[..., Number | None]  # gives None to leave the op to the kernel


def to_f32(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def leaves_f32(value: float) -> bool:
    """Whether rounding it overflows, or underflows to 0."""
    return 0 < abs(value) < math.inf and abs(to_f32(value)) in (0, math.inf)


def range_complaint(value: float) -> tuple[str, str]:
    """The problem, and the hint."""
    problem = f"{value} is outside the range of f32, in which an epilogue computes"
    return problem, "Write inf, 0, or a magnitude from 1.4e-45 to 3.4e38."


def if_arguments_are_f32(function: Callable[..., Any]) -> Fold:
    """Folds an op that compares its arguments, unless rounding them to f32 might change the answer."""

    def fold(*values: Number) -> Number | None:
        return function(*values) if all(map(_is_f32, values)) else None

    return fold


def if_result_is_f32(function: Callable[..., Any]) -> Fold:
    """Folds arithmetic where f32 holds the arguments and the result exactly. `function` must accept fractions."""

    def fold(*values: Number) -> Number | None:
        if not all(_is_f32(value) and math.isfinite(value) for value in values):
            return None
        try:
            result = function(*values)
        except ZeroDivisionError:
            return None
        return None if isinstance(result, float) and to_f32(result) != function(*map(Fraction, values)) else result

    return fold


def _is_f32(value: Number) -> bool:
    """Integers and booleans pass, since a kernel does not round them."""
    return not isinstance(value, float) or to_f32(value) == value


def exact_reciprocal(value: float) -> float | None:
    """1 / value, if the value is a power of two and both are normal numbers in f32."""
    is_power_of_two = math.isfinite(value) and abs(math.frexp(value)[0]) == 0.5
    return 1 / value if is_power_of_two and 2.0**-126 <= abs(value) <= 2.0**126 else None


def exact_power(base: Number, exponent: int) -> float | None:
    if base == 0 or not math.isfinite(base):
        return None
    power = Fraction(base) ** exponent
    return float(power) if abs(power) < 2**128 and to_f32(float(power)) == power else None
