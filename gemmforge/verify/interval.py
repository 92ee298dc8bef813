"""The set of values that a correct kernel may hold for each element."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Interval:
    """A closed interval of float64, int64 or bool. Two intervals of floats are special:

    (NaN, NaN)    the value is NaN
    (-inf, inf)   unknown: the value may be anything, NaN included

    So no other interval holds NaN, and whatever might give either a number or NaN gives unknown.
    """

    lo: Tensor
    hi: Tensor

    @property
    def floating(self) -> bool:
        return self.lo.is_floating_point()

    @cached_property
    def unknown(self) -> Tensor:
        if not self.floating:
            return torch.zeros_like(self.lo, dtype=torch.bool)
        return self.lo.isneginf() & self.hi.isposinf()

    @cached_property
    def nan(self) -> Tensor:
        return self.lo.isnan()

    @cached_property
    def point(self) -> Tensor:
        return self.lo == self.hi

    @cached_property
    def magnitude(self) -> Tensor:
        return torch.maximum(self.lo.double().abs(), self.hi.double().abs())

    def holds(self, value: float) -> Tensor:
        return (self.lo <= value) & (self.hi >= value)

    def clamp(self, lowest: float | None, highest: float | None) -> "Interval":
        return Interval(self.lo.clamp(lowest, highest), self.hi.clamp(lowest, highest))

    def unknown_where(self, condition: Tensor) -> "Interval":
        lowest, highest = (-math.inf, math.inf) if self.floating else (-(2**63), 2**63 - 1)
        return Interval(torch.where(condition, lowest, self.lo), torch.where(condition, highest, self.hi))

    def widen(self, relative: float | Tensor = 0.0, absolute: float | Tensor = 0.0) -> "Interval":
        """An infinite end stays as it is."""

        def slack(end: Tensor) -> Tensor:
            return (end.abs() * relative + absolute).nan_to_num(nan=0.0)

        return Interval(self.lo - slack(self.lo), self.hi + slack(self.hi))

    def flushed(self) -> "Interval":
        """Extended to zero where an end is subnormal in f32, since a kernel may flush it."""
        lo = torch.where(self.lo < 2.0**-126, self.lo.clamp(max=0), self.lo)
        return Interval(lo, torch.where(self.hi > -(2.0**-126), self.hi.clamp(min=0), self.hi))

    def in_f32(self) -> "Interval":
        """Rounded outwards. It holds the rounded value, and the unrounded one that a fused multiply-add uses."""
        lo, hi = self.lo.float(), self.hi.float()
        lo = torch.where(lo > self.lo, torch.nextafter(lo, torch.full_like(lo, -math.inf)), lo)
        hi = torch.where(hi < self.hi, torch.nextafter(hi, torch.full_like(hi, math.inf)), hi)
        return Interval(lo.double(), hi.double())


def spanning(*values: Tensor) -> Interval:
    """From the least to the greatest; NaN if any is."""
    lo = hi = values[0]
    for value in values[1:]:
        lo, hi = torch.minimum(lo, value), torch.maximum(hi, value)
    return Interval(lo, hi)


def select(condition: Tensor, x: Interval, y: Interval) -> Interval:
    return Interval(torch.where(condition, x.lo, y.lo), torch.where(condition, x.hi, y.hi))


def either(x: Interval, y: Interval) -> Interval:
    both = Interval(torch.minimum(x.lo, y.lo), torch.maximum(x.hi, y.hi))
    return both.unknown_where(x.nan != y.nan) if x.floating else both


def lowest_bit(x: Tensor) -> Tensor:
    """The largest power of two that divides a float64. Every one divides 0, so that gives infinity."""
    magnitude = x.abs()
    bits = magnitude.view(torch.int64)
    without_it = (bits & (bits - 1)).view(torch.float64)
    bit = torch.where(bits & ((1 << 52) - 1) == 0, magnitude, magnitude - without_it)
    return torch.where(x == 0, math.inf, bit)
