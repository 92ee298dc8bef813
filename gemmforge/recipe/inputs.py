"""An input's `shape`: dimensions that broadcast by name, or the lengths of a table."""

import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction

from ..epilogue.ir import Axis, Extent, Group, Input, Shape
from ..epilogue.shapes import MAX_GROUP, MAX_SCALE
from ..errors import quote, suggest
from .model import Problem
from .schema import InputKeys
from .spellings import INTEGER, Complaint

_DIMENSION = re.compile(r"(?:([0-9]{1,9})\*?)?([mnMN])((?:(?:\*|//?)\w{1,100}){0,8})")
_FORMS = "Write m, n, a width such as n/2 or 2*n, n/GROUP, or for a table, a length or any."


def read_input(name: str, keys: InputKeys, groups: Sequence[Group], problem: Problem) -> Input:
    dimensions = [re.sub(r" *([*/]) *", r"\1", " ".join(text.split())) for text in keys.shape]
    per_expert = dimensions[:1] in (["e"], ["E"])
    if per_expert:
        if problem == "dense":
            raise Complaint("a dense problem has no dimension e", "Remove it, or set `problem`, such as batched.")
        del dimensions[0]
    if len(dimensions) > 2:
        raise Complaint("an input has at most two dimensions, after a leading e", "Write a shape such as [m, n].")
    named = [_extent(text, groups) for text in dimensions if not _is_length(text)]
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


def _is_length(text: str) -> bool:
    return text.lower() == "any" or bool(re.fullmatch(r"[-+]?[0-9][0-9_.e]*", text))


def _extent(text: str, groups: Sequence[Group]) -> tuple[Axis, Extent]:
    match = _DIMENSION.fullmatch(unicodedata.normalize("NFKC", text))
    if not match:
        raise Complaint(f"unknown dimension {quote(text)}", "Put e first." if text in ("e", "E") else _FORMS)
    axis: Axis = "m" if match[2] in "mM" else "n"
    scale, size = Fraction(INTEGER.read(match[1] or "1")), 1
    for operator, factor in re.findall(r"(\*|//?)(\w+)", match[3]):
        if factor[0].isdigit():
            number = INTEGER.read(factor)
            scale = scale * number if operator == "*" else scale / number
        elif operator == "*":
            raise Complaint(f"{quote(text)} multiplies by a name", "Multiply by the number, as in 2*n.")
        else:
            size *= _group(factor, axis, groups).size
    by_group = f"For one value a group, declare the group and name it, as in {axis}/block."
    if axis == "m" and scale != 1:
        raise Complaint(f"{quote(text)} matches no value, since rows are never split or joined", by_group)
    if (scale.numerator * scale.denominator).bit_count() != 1 or max(scale, 1 / scale) > MAX_SCALE or size > MAX_GROUP:
        raise Complaint(f"{quote(text)} matches no value, since split and join work by 2 and 4", by_group)
    return axis, Extent(scale, size)


def _group(name: str, axis: Axis, groups: Sequence[Group]) -> Group:
    group = next((group for group in groups if group.name == name), None)
    if group is None:
        hint = f" {suggest(name, (group.name for group in groups))}" if groups else ""
        raise Complaint(f"unknown group {quote(name)}", f"Declare it under `groups`.{hint}")
    if group.axis != axis:
        raise Complaint(f"the group {quote(name)} lies along {group.axis}", f"Divide {axis} by a group along {axis}.")
    return group
