"""An input: its `shape`, of dimensions that broadcast by name or of a table's lengths, and its default."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from ..dtypes import I64
from ..epilogue.fold import leaves_f32, range_complaint
from ..epilogue.ir import Axis, Extent, Group, Input, Shape
from ..epilogue.shapes import MAX_GROUP, MAX_SCALE, describe_extent
from ..errors import quote, suggest
from .model import Problem
from .schema import InputKeys, NumberKeys
from .spellings import INTEGER, Complaint

_DIMENSION = re.compile(r"(?:([0-9]{1,9})\*?)?([^\W\d]\w{0,99})((?:(?:\*|//?)\w{1,100}){0,8})")
_FORMS = "Write m, n, a width such as n/2 or 2*n, n/GROUP, or for a table, a length or any."


def read_input(name: str, keys: InputKeys | NumberKeys, groups: Sequence[Group], parts: Sequence[str]) -> Input:
    if isinstance(keys, NumberKeys):
        item = Input(name, None, integer=keys.dtype == "int")
    else:
        item = replace(_read_tensor(name, keys, groups, parts), column_major=keys.layout == "col")
    if keys.default is None:
        return item
    # 1 and 1.0 are one default, with one fingerprint.
    whole = item.kind != "float" and float(keys.default).is_integer()
    return replace(item, default=int(keys.default) if whole else float(keys.default))


def _read_tensor(name: str, keys: InputKeys, groups: Sequence[Group], parts: Sequence[str]) -> Input:
    dimensions = [re.sub(r" *([*/]) *", r"\1", " ".join(text.split())) for text in keys.shape]
    per_expert = dimensions[:1] in (["e"], ["E"])
    if per_expert:
        del dimensions[0]
    _check_rank(len(dimensions))
    named = [_extent(text, groups, parts) for text in dimensions if not _is_length(text)]
    if not named:
        table = tuple(None if text.lower() == "any" else INTEGER.read(text) for text in dimensions)
        return Input(name, keys.dtype, table=table, per_expert=per_expert)
    if len(named) < len(dimensions):
        kept = ", ".join(["e"] * per_expert + [text for text in dimensions if not _is_length(text)])
        if "1" in dimensions:
            raise Complaint("inputs broadcast by name, so they need no dimension of 1", f"Write [{kept}].")
        raise Complaint(
            "this shape mixes a named dimension with a table's length",
            f"Write [{kept}] or [m, n]. For a table, write any in place of the name, and index it by row(x) or col(x).",
        )
    if len(named) == 2 and [axis for axis, _ in named] != ["m", "n"]:
        raise Complaint("an input with two dimensions has m first, then n", "Write [m, n], and pass a transposed view.")
    extents = dict(named)
    return Input(name, keys.dtype, Shape(extents.get("m"), extents.get("n")), per_expert=per_expert)


def check_input_shape(item: Input, groups: Sequence[Group], problem: Problem) -> None:
    if item.per_expert and problem == "dense":
        raise Complaint("a dense problem has no dimension e", "Remove it, or set `problem`, such as batched.")
    if item.dtype is None and item != Input(item.name, None, integer=item.integer, default=item.default):
        raise Complaint("an input with no dtype is a Python number, which has no shape", "Give it a dtype.")
    if item.table and item.shape != Shape():
        raise Complaint("a table has lengths, and no named dimension", "Remove one or the other.")
    _check_rank(len(item.table))
    check_extents(item.shape, groups)


def check_default(item: Input) -> None:
    if (default := item.default) is None:
        return
    if item.table:
        raise Complaint("a table cannot have a default", "Remove it. An empty table reads 0 everywhere.")
    if item.kind == "float":
        if math.isnan(default) or leaves_f32(default):
            raise Complaint(*range_complaint(default))
        return
    dtype = item.dtype or I64
    low, high = (0, 1) if item.kind == "bool" else (int(dtype.lowest), int(dtype.highest))
    if not (isinstance(default, int) and low <= default <= high):
        raise Complaint(f"{default} is no value of {dtype}", f"Write a whole number from {low} to {high}.")


def check_extents(shape: Shape, groups: Sequence[Group]) -> None:
    """A shape must be one that splits, joins and reductions by these groups can give."""
    axes: tuple[Axis, ...] = ("m", "n")
    for axis in axes:
        if (extent := shape.along(axis)) is None:
            continue
        scale, text = extent.scale, quote(describe_extent(extent, axis, groups))
        by_group = f"For one value per group, declare the group and name it, as in {axis}/block."
        if axis == "m" and scale != 1:
            raise Complaint(f"{text} matches no value, since rows are never split or joined", by_group)
        power_of_two = (scale.numerator * scale.denominator).bit_count() == 1
        if not power_of_two or max(scale, 1 / scale) > MAX_SCALE or extent.group > MAX_GROUP:
            raise Complaint(f"{text} matches no value, since split and join work by 2 and 4", by_group)
        sizes = (group.size for group in groups if group.axis == axis and not group.whole)
        if extent.group > 1 and all(extent.group % size for size in sizes):
            raise Complaint(f"{text} matches no group along {axis}", "Declare it under `groups`.")


def _check_rank(rank: int) -> None:
    if rank > 2:
        raise Complaint("an input has at most two dimensions, after a leading e", "Write a shape such as [m, n].")


def _is_length(text: str) -> bool:
    return text.lower() == "any" or bool(re.fullmatch(r"[-+]?[0-9][0-9_.e]*", text))


def _extent(text: str, groups: Sequence[Group], parts: Sequence[str]) -> tuple[Axis, Extent]:
    match = _DIMENSION.fullmatch(unicodedata.normalize("NFKC", text))
    if not match or match[2] not in ("m", "n", "M", "N", *parts):
        forms = f"{_FORMS} A part's width is {' or '.join(parts)}." if parts else _FORMS
        raise Complaint(f"unknown dimension {quote(text)}", "Put e first." if text in ("e", "E") else forms)
    axis: Axis = "m" if match[2] in ("m", "M") else "n"
    scale, size = Fraction(INTEGER.read(match[1] or "1")), 1
    for operator, factor in re.findall(r"(\*|//?)(\w+)", match[3]):
        if factor[0].isdigit():
            number = INTEGER.read(factor)
            scale = scale * number if operator == "*" else scale / number
        elif operator == "*":
            raise Complaint(f"{quote(text)} multiplies by a name", "Multiply by the number, as in 2*n.")
        else:
            size *= _group(factor, axis, groups).size
    return axis, Extent(scale, size, match[2] if match[2] in parts else "")


def _group(name: str, axis: Axis, groups: Sequence[Group]) -> Group:
    group = next((group for group in groups if group.name == name), None)
    if group is None:
        hint = f" {suggest(name, (group.name for group in groups))}" if groups else ""
        raise Complaint(f"unknown group {quote(name)}", f"Declare it under `groups`.{hint}")
    if group.whole:
        raise Complaint(f"the group {quote(name)} leaves nothing of its axis", "Leave that dimension out.")
    if group.axis != axis:
        raise Complaint(f"the group {quote(name)} lies along {group.axis}", f"Divide {axis} by a group along {axis}.")
    return group
