"""Lane analysis: what the adjacent columns that one thread holds read from an input, and so how to load it."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...epilogue.ir import in_order
from .layout import Axis
from .values import STRUCTURAL, Value

_WIDEST_BYTES = 16
_ANY = 1 << 30  # the alignment of zero


@dataclass(frozen=True)
class Lanes:
    """Each aligned run of `width` columns reads one value, an aligned run of values, or anything."""

    kind: Literal["uniform", "contiguous", "gather"]
    width: int = 1
    period: int = 0  # if set, the last index is the column modulo this, and no other follows the columns


class _Affine(NamedTuple):
    """Over a run, an integer is `first + step * i`, where `first` is a multiple of `align`."""

    step: int
    align: int = 1


def classify(read: Value, run: int) -> Lanes:
    """`run` is how many adjacent columns a thread holds."""
    if not read.varies[1]:
        return Lanes("uniform")
    width = run
    while width > 1:
        *outer, last = _lines(read.args, width)
        if all(line is not None and line.step == 0 for line in outer) and last is not None:
            if last.step == 0:
                return Lanes("uniform", width)
            if last.step == 1 and last.align >= width and width * read.detail.dtype.storage_bytes <= _WIDEST_BYTES:
                return Lanes("contiguous", width)
        width //= 2
    *outer, last = _lines(read.args, 2)
    follows_columns = last is not None and last.step == 1 and all(line and line.step == 0 for line in outer)
    return Lanes("contiguous" if follows_columns else "gather")


def period_of(read: Value, cols: Axis) -> int:
    """As in `Lanes`, if a thread's columns lie at the same distances modulo the period in every thread and subtile."""
    *outer, last = read.args
    if last.op != "mask" or last.args[0].op != "position" or last.args[0].detail != 1:
        return 0
    period = _divisor(last) or 0
    if period < 2 or any(index.varies[1] for index in outer):
        return 0
    # A subtile starts at a multiple of its length, and no sum of a start, a thread's place and an offset may wrap.
    start = period - math.gcd(period, cols.length)
    place = sum(stride % period for _, stride in cols.strides)
    return period if start + place + max(offset % period for offset in cols.offsets) < period else 0


def _lines(index: tuple[Value, ...], width: int) -> list[_Affine | None]:
    known: dict[Value, _Affine | None] = {}
    for value in in_order(index):
        known[value] = _line(value, [known[arg] for arg in value.args], width)
    return [known[value] for value in index]


def _line(value: Value, args: list[_Affine | None], width: int) -> _Affine | None:
    if value.is_constant:
        return _Affine(0, _even_part(value.detail) if value.register in ("i32", "i64") else 1)
    if value.op == "position":
        return _Affine(1, width) if value.detail == 1 else _Affine(0)
    if value.op == "broadcast" and value.detail == 1 and value.domain and value.args[0].domain:
        return _Affine(0) if value.args[0].domain.cols / value.domain.cols % width == 0 else None
    lines = [line for line in args if line is not None]
    if value.op in ("acc", "in_bounds") or value.op in STRUCTURAL or len(lines) < len(args):
        return None
    if value.register in ("i32", "i64") and (affine := _affine(value, lines, width)):
        return affine
    return _Affine(0) if all(line.step == 0 for line in lines) else None


def _affine(value: Value, args: list[_Affine], width: int) -> _Affine | None:
    match value.op, args:
        case ("to_i32" | "to_i64", [x]):
            return x
        case ("neg", [x]):
            return _Affine(-x.step, x.align)
        case ("add" | "sub", [x, y]):
            return _Affine(x.step + y.step if value.op == "add" else x.step - y.step, min(x.align, y.align))
        case ("mul", [x, y]):
            factor = next((arg.detail for arg in value.args if arg.is_constant), None)
            if factor is not None or x.step == y.step == 0:
                return _Affine((x.step + y.step) * (factor or 0), min(_ANY, x.align * y.align))
        case (op, [x, _]) if (divisor := _divisor(value)) and x.step == 1 and x.align >= width:
            if divisor % width == 0:
                return (
                    _Affine(1, min(x.align, _even_part(divisor))) if op in ("mask", "remainder", "mod") else _Affine(0)
                )
    return None


def _divisor(value: Value) -> int | None:
    by = value.args[1]
    if not by.is_constant or by.detail < 0:
        return None
    if value.op in ("mask", "shift"):
        return int(by.detail + 1 if value.op == "mask" else 1 << by.detail)
    return int(by.detail) if value.op in ("quotient", "remainder", "floordiv", "mod") else None


def _even_part(number: int) -> int:
    return min(_ANY, number & -number) if number else _ANY
