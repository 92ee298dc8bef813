"""Interval arithmetic for every node of the IR."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..dtypes import F32, Dtype
from ..epilogue.ir import Node, Pointwise
from ..epilogue.ops import REDUCTIONS
from ..oracle import maths
from ..oracle.evaluate import Arithmetic, Float64
from .interval import Interval, either, lowest_bit, select, spanning
from .pointwise import cast, divide, pointwise


class Intervals(Arithmetic[Interval]):
    def __init__(self, fast_math: bool) -> None:
        self.fast_math = fast_math

    def given(self, x: Tensor) -> Interval:
        return Interval(x, x)

    def move(self, how: Callable[..., Tensor], *values: Interval) -> Interval:
        return Interval(how(*(value.lo for value in values)), how(*(value.hi for value in values)))

    def pointwise(self, op: str, *values: Interval) -> Interval:
        return pointwise(op, values, self.fast_math)

    def cast(self, x: Interval, dtype: Dtype) -> Interval:
        return cast(x, dtype)

    def deciding(self, node: Node, x: Interval, args: Sequence[Interval]) -> Interval:
        """A quotient or a square root that f32 holds allows no error, far from the ends of its range."""
        if not (isinstance(node, Pointwise) and node.op in ("div", "sqrt")):
            return x
        true = maths.POINTWISE[node.op](*(arg.lo for arg in args))
        exact = true.float() == true
        for value in (Interval(true, true), *args):
            exact = exact & value.point & (value.magnitude.log2().abs() < 90)
        return select(exact, Interval(true, true), x)

    def reduce(self, op: str, x: Interval, size: int) -> Interval:
        """Holds for any order in which the kernel combines a group."""
        if op == "mean":
            counts = maths.group_lengths(x.lo, size)
            return divide(self.reduce("sum", x, size), Interval(counts, counts))
        if op == "prod":
            return _product(x, size)
        result = Interval(maths.reduce(op, x.lo, size), maths.reduce(op, x.hi, size))
        if op == "sum":
            return _sum(x, size, result)
        if x.floating and (error := REDUCTIONS[op].error):
            result = result.widen(absolute=error(size, result.magnitude)).in_f32()
        return result.unknown_where(_any(x.unknown, size)) if x.floating else result

    def lookup(self, table: Tensor, indices: Sequence[Interval]) -> Interval:
        read = Float64().lookup
        corners = (read(table, ends) for ends in itertools.product(*((index.lo, index.hi) for index in indices)))
        near = functools.reduce(either, (Interval(corner, corner) for corner in corners))
        far = functools.reduce(torch.logical_or, (index.hi.double() - index.lo.double() > 1 for index in indices))
        entries = torch.cat((table.flatten(), table.new_zeros(1)))
        anywhere = Interval(entries.amin(), entries.amax())
        if anywhere.floating:
            anywhere = anywhere.unknown_where(anywhere.nan)
        return select(far, anywhere, near)


def _error(op: str, size: int, magnitude: float | Tensor) -> float | Tensor:
    error = REDUCTIONS[op].error
    return error(size, magnitude) if error else 0.0


def _any(flags: Tensor, size: int) -> Tensor:
    return maths.in_groups(flags, size, False).any(-1)


def _sum(x: Interval, size: int, true: Interval) -> Interval:
    total = maths.reduce("sum", x.magnitude, size)
    inexact = _any(~x.point, size)
    if not x.floating:
        return true.unknown_where(inexact & (total > 2.0**62))
    # Small multiples of one power of two add without rounding.
    rounds = inexact | (total > 2.0**24 * maths.reduce("amin", lowest_bit(x.lo), size))
    finite = maths.reduce("sum", x.magnitude.nan_to_num(0.0, 0.0), size)
    result = true.widen(absolute=torch.where(rounds, _error("sum", size, finite), 0.0)).in_f32()
    # If a partial sum may overflow, or an element may be infinite, the result may be finite, infinite or NaN.
    open_ended = _any(x.magnitude.isinf() & ~x.point, size)
    return result.unknown_where((open_ended | (finite > F32.highest / 2)) & ~_any(x.nan, size))


def _product(x: Interval, size: int) -> Interval:
    width = 1 << (size - 1).bit_length()
    lo, hi = (maths.in_groups(maths.in_groups(end, size, 1), width, 1)[..., 0, :] for end in (x.lo, x.hi))
    largest = maths.in_groups(x.magnitude.clamp(min=1), size, 1).log2().sum(-1)  # log2 of any partial product
    while width > 1:
        width //= 2
        (a, b), (c, d) = lo.split(width, -1), hi.split(width, -1)
        folded = spanning(a * b, a * d, c * b, c * d)
        lo, hi = folded.lo, folded.hi
    true = Interval(lo[..., 0], hi[..., 0])
    if not x.floating:
        return true.unknown_where(_any(~x.point, size) & (largest > 62))
    underflow = size * 2.0**-149 * torch.pow(2.0, largest)
    return true.widen(_error("prod", size, 1.0), underflow).in_f32().unknown_where(largest > 127)
