"""Pointwise ops on intervals: each result holds whatever a correct kernel may compute from its arguments."""

import functools

import torch
from torch import Tensor

from ..dtypes import E2M1, E8M0, Dtype
from ..epilogue.ops import POINTWISE
from ..epilogue.ops.definition import ULP, Op
from ..oracle import maths
from ..oracle.formats import binade, round_to
from .interval import Interval, either, select, spanning


def pointwise(op: str, args: tuple[Interval, ...], fast_math: bool) -> Interval:
    x = args[0]
    if POINTWISE[op].exact_and_rising:
        f = maths.POINTWISE[op]
        result = Interval(f(*(arg.lo for arg in args)), f(*(arg.hi for arg in args)))
        return result.unknown_where(x.unknown | args[-1].unknown) if x.floating else result
    match op:
        case "to_int":
            return Interval(x.lo.long(), x.hi.long())
        case "to_float":
            return Interval(x.lo.double(), x.hi.double()).in_f32()
        case "invert":
            return Interval(~x.hi, ~x.lo)
        case "bitwise_not":
            return Interval(~x.hi, ~x.lo)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor" | "shift_left" | "shift_right" | "philox":
            return _on_bits(op, args)
        case "where":
            return select(x.lo, args[1], select(x.hi, either(args[1], args[2]), args[2]))
    if POINTWISE[op].rule == "compare":
        return compare(op, *args)
    if not x.floating:
        return _on_integers(op, *args)
    match op:
        case "neg":
            return Interval(-x.hi, -x.lo)
        case "abs":
            return _abs(x).unknown_where(x.unknown)
        case "mul" if x is args[1]:
            size = _abs(x)
            return Interval(size.lo * size.lo, size.hi * size.hi).in_f32().unknown_where(x.unknown)
        case "add" | "sub" | "mul":
            return _corners(op, *args).in_f32()
        case "div":
            return divide(*args)
        case "pow":
            return _power(x.flushed(), args[1], fast_math)
    return _function(POINTWISE[op], x.flushed(), fast_math)


def compare(op: str, x: Interval, y: Interval) -> Interval:
    if op in ("gt", "ge"):
        return compare("l" + op[1], y, x)
    if op == "ne":
        equal = compare("eq", x, y)
        return Interval(~equal.hi, ~equal.lo)
    if op == "eq":
        return Interval((x.lo == y.hi) & (x.hi == y.lo), (x.lo <= y.hi) & (y.lo <= x.hi))
    holds = maths.POINTWISE[op]
    return Interval(holds(x.hi, y.lo) & ~(x.unknown | y.unknown), holds(x.lo, y.hi))


def divide(x: Interval, y: Interval) -> Interval:
    quotient = _corners("div", x, y)
    by_power_of_two = y.point & (y.lo.abs() == binade(y.lo))
    inexact = quotient.widen(POINTWISE["div"].accuracy.relative)
    quotient = select(by_power_of_two, quotient, inexact).flushed().in_f32()
    # Intervals do not track the sign of a zero, which decides the sign of the infinity.
    return quotient.unknown_where(y.flushed().holds(0) & ~x.nan)


def cast(x: Interval, dtype: Dtype) -> Interval:
    """Rounding is monotonic, so it is enough to round both ends."""
    if dtype.kind == "bool":
        zero = torch.zeros_like(x.lo)
        return compare("ne", x, Interval(zero, zero))
    if not x.floating and dtype.kind == "float":
        x = pointwise("to_float", (x,), fast_math=False)
    rounded = Interval(round_to(x.lo, dtype), round_to(x.hi, dtype))
    if not x.floating:
        return rounded
    # The result is unspecified for NaN in a format without one, and for a value outside e8m0's range.
    unknown = x.unknown
    if dtype.kind == "int" or dtype == E2M1:
        return rounded.unknown_where(unknown | x.nan).clamp(dtype.lowest, dtype.highest)
    if dtype == E8M0:
        unknown = unknown | (x.lo < 0) | (x.hi > dtype.highest)
    return rounded.unknown_where(unknown)


def _abs(x: Interval) -> Interval:
    return Interval(torch.maximum(x.lo, -x.hi).clamp(min=0), torch.maximum(x.hi, -x.lo))


def _corners(op: str, x: Interval, y: Interval) -> Interval:
    """For an operation that is monotonic in each argument."""
    f = maths.POINTWISE[op]
    if op == "add":
        result = spanning(f(x.lo, y.lo), f(x.hi, y.hi))
    elif op == "sub":
        result = spanning(f(x.lo, y.hi), f(x.hi, y.lo))
    else:
        result = spanning(f(x.lo, y.lo), f(x.lo, y.hi), f(x.hi, y.lo), f(x.hi, y.hi))
    if not result.floating:
        return result
    surely_nan = x.nan | y.nan | (x.point & y.point)
    return result.unknown_where(result.nan & ~surely_nan)


def _on_bits(op: str, args: tuple[Interval, ...]) -> Interval:
    """These are not monotonic, so only exact arguments say much."""
    value = maths.POINTWISE[op](*(arg.lo for arg in args))
    inexact = ~functools.reduce(torch.logical_and, (arg.point for arg in args))
    result = Interval(value, value).unknown_where(inexact)
    if op == "philox":
        return result.clamp(0, 1)
    for mask in args if op == "bitwise_and" else ():
        result = select(inexact & (mask.lo >= 0), Interval(result.lo.clamp(min=0), result.hi.minimum(mask.hi)), result)
    return result


def _on_integers(op: str, *args: Interval) -> Interval:
    """Exact values wrap on overflow, as in the kernel. A wider interval that might overflow becomes unknown."""
    x, y = args[0], args[-1]
    unknown = ~(x.point & y.point) & (torch.maximum(x.magnitude, y.magnitude) > 2.0**31)
    if op == "neg":
        result = Interval(-x.hi, -x.lo)
    elif op == "abs":
        result = select(x.point, Interval(x.lo.abs(), x.lo.abs()), _abs(x))
    elif op == "mod":
        one_period = y.point & _corners("floordiv", x, y).point
        anywhere = Interval(y.lo.clamp(max=-1) + 1, y.hi.clamp(min=1) - 1)
        return select(one_period, _corners("mod", x, y), anywhere)
    else:
        result = _corners(op, x, y)
        if op == "floordiv":
            size = _abs(x).hi
            result = select(y.holds(0) & ~y.point, Interval(-size, size), result)
    return result.unknown_where(unknown)


def _power(x: Interval, y: Interval, fast_math: bool) -> Interval:
    result = _corners("pow", x, y)
    relative: float | Tensor = POINTWISE["pow"].accuracy_for(fast_math).relative
    if fast_math:  # exp2(y log2 x)
        bits = torch.maximum(result.lo.abs().log2().abs(), result.hi.abs().log2().abs()).clamp(max=150)
        relative = relative + 4 * ULP * (y.magnitude + bits)
    unknown = x.unknown | y.unknown | ((x.lo < 0) & (~y.point | (x.hi >= 0))) | (x.holds(0) & (y.lo <= 0) & ~y.nan)
    # pow(NaN, 0) and pow(1, NaN) are 1.
    unknown = unknown | (x.nan & y.holds(0)) | (y.nan & x.holds(1))
    return result.widen(relative).flushed().in_f32().unknown_where(unknown)


def _function(op: Op, x: Interval, fast_math: bool) -> Interval:
    """A function of one float, bounded from its reference and its definition alone."""
    f = maths.POINTWISE[op.name]
    unknown = x.unknown
    if op.sinusoid:
        start, radius = f((x.lo + x.hi) / 2), (x.hi - x.lo) / 2
        result = Interval(start - radius, start + radius).clamp(-1, 1)
        unknown = x.magnitude.isinf() & ~x.point
    else:
        first, last = f(x.lo), f(x.hi)
        result = spanning(first, last)
        unknown = unknown | (first.isnan() != last.isnan())
    if minimum := op.turning_point:
        result = Interval(torch.where(x.holds(minimum.x), minimum.lower_bound, result.lo), result.hi)
        unknown = unknown | x.lo.isneginf()  # 0 in the limit, NaN by the formula
    if op.pole_at_zero:
        unknown = unknown | x.holds(0)
    error = op.accuracy_for(fast_math)
    # Beyond |x| = 128, an exponential has overflowed or underflowed, so its error grows no further.
    relative = error.relative + error.growth * x.magnitude.clamp(max=128) if error.growth else error.relative
    reach = x.magnitude if error.slope_until is None else x.magnitude.clamp(max=error.slope_until)
    absolute = error.absolute + error.slope * reach if error.slope else error.absolute
    result = result.widen(relative, absolute).flushed()
    if op.never_negative and not fast_math:
        result = result.clamp(0, None)
    return result.in_f32().unknown_where(unknown)
