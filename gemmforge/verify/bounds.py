"""The interval of right values for each element of one output, and the comparison of a result with it."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..dtypes import I8
from ..oracle.formats import decode
from ..oracle.operands import swizzled_places
from ..oracle.problem import ReferenceCall
from ..recipe.model import Output
from .guards import is_poison
from .interval import Interval
from .verdict import pattern

_BLOCK_ELEMENTS = 1 << 26
_EXAMPLES = 4


class Bounds:
    """Its tensors are [batches or experts, the problem's rows, columns]. Rows that no expert owns stay unbounded."""

    def __init__(self, call: ReferenceCall, output: Output) -> None:
        self.output, self.stacks_outputs, self.destinations = output, call.stacks_outputs, call.destinations(output)
        self.has_cols = bool(call.recipe.program.results[output.name].shape.cols)
        shape, floating = call.output_shape(output), output.dtype.kind == "float"
        # The ends are values of the output's dtype, so f32 holds them.
        ends = torch.float32 if floating else torch.int64
        self.lo = torch.zeros(shape, dtype=ends, device=call.device)
        self.hi = torch.zeros_like(self.lo)
        self.nan_passes = torch.zeros(shape, dtype=torch.bool, device=call.device)
        self.counts = torch.zeros(2, dtype=torch.int64, device=call.device)  # exact, unbounded
        self.elements = 0

    def set(self, place: tuple[int, slice], value: Interval) -> None:
        self.lo[place], self.hi[place] = value.lo, value.hi
        shape, dtype = self.lo[place].shape, self.output.dtype
        loose = (value.lo <= dtype.lowest) & (value.hi >= dtype.highest) if dtype.kind != "bool" else ~value.point
        if value.floating:
            self.nan_passes[place] = value.nan | value.unknown
            loose = loose | (~value.point & ~value.magnitude.isfinite())
        self.counts += torch.stack((value.point.expand(shape).sum(), loose.expand(shape).sum()))
        self.elements += shape.numel()

    def count_wrong(self, result: Tensor) -> Tensor:
        """On the device, without waiting for it."""
        counts = [wrong.sum() for _, _, wrong in self._compare(result)]
        return sum(counts[1:], counts[0]) if counts else self.counts.new_zeros(())

    def describe(self, result: Tensor) -> tuple[str, tuple[str, ...]]:
        """What is wrong, and where."""
        experts, rows, cols = (self.lo.new_zeros(length, dtype=torch.bool) for length in self.lo.shape)
        count = unwritten = nans = 0
        examples: list[str] = []
        for block, stored, wrong in self._compare(result):
            found = int(wrong.sum())
            if not found:
                continue
            count += found
            values = self._decode(stored)
            nans += int((wrong & values.isnan()).sum())
            blank = is_poison(stored).repeat_interleave(2 if self.output.dtype.bits == 4 else 1, dim=-1)
            unwritten += int((wrong & blank[..., : len(cols)]).sum())
            experts |= wrong.any(2).any(1)
            rows[block] = wrong.any(2).any(0)
            cols |= wrong.any(1).any(0)
            examples = examples or self._examples(block, values, wrong)
        problem = f"{count:,} of {self.elements:,} elements are wrong"
        problem += f", {unwritten:,} of them never written" * bool(unwritten)
        problem += f", {nans - unwritten:,} of them NaN" * (nans > unwritten)
        axes = {"experts": experts} if self.stacks_outputs else {}
        axes |= {"rows" if self.destinations is None else "rows of the problem": rows, "columns": cols}
        where = [f"{name}: {pattern(hit.nonzero().flatten().tolist(), len(hit))}" for name, hit in axes.items()]
        return problem, (*where, *examples)

    def _examples(self, block: slice, values: Tensor, wrong: Tensor) -> list[str]:
        """The first few, and the one that is furthest off."""
        lo, hi = self.lo[:, block], self.hi[:, block]
        miss = torch.maximum(lo - values, values - hi).double().nan_to_num(nan=math.inf)
        worst = int(torch.where(wrong, miss, -1.0).argmax())
        lines = []
        for flat in dict.fromkeys([*wrong.flatten().nonzero()[: _EXAMPLES - 1, 0].tolist(), worst]):
            expert, rest = divmod(flat, wrong.shape[1] * wrong.shape[2])
            at = (expert, *divmod(rest, wrong.shape[2]))
            index = [expert] * self.stacks_outputs + [block.start + at[1], at[2]]
            low, high = _number(lo[at]), _number(hi[at])
            wanted = low if low == high else f"within [{low}, {high}]"
            lines.append(f"{index} is {_number(values[at])}, must be {wanted}" + " (the worst)" * (flat == worst))
        return lines

    def _compare(self, result: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For each block of rows: its place, what is stored there, and which elements are wrong."""
        experts, rows, cols = self.lo.shape
        if not self.lo.numel() or not result.numel():
            return
        result = result.view(torch.uint8) if result.element_size() == 1 else result
        if self.output.swizzled:
            result = result[..., swizzled_places(rows, cols, result.device)]
        result = result.reshape(experts, -1, result.shape[-1] if self.has_cols else 1)
        step = max(1, _BLOCK_ELEMENTS // (experts * cols))
        for start in range(0, rows, step):
            block = slice(start, start + step)
            if self.destinations is None:
                stored, kept = result[:, block], None
            else:
                places = self.destinations[:, block].clamp(0, result.shape[1] - 1)
                each = torch.arange(experts, device=result.device)[:, None]
                stored, kept = result[each, places], places == self.destinations[:, block]
            values = self._decode(stored)
            right = (values >= self.lo[:, block]) & (values <= self.hi[:, block])
            if values.is_floating_point():
                right |= values.isnan() & self.nan_passes[:, block]
            yield block, stored, ~right if kept is None else ~right & kept[..., None]

    def _decode(self, stored: Tensor) -> Tensor:
        dtype = self.output.dtype
        if dtype.kind == "bool":  # as its byte, so that only 0 and 1 can pass
            return stored
        if dtype.bits >= 16:
            return stored
        return decode(stored.view(torch.int8) if dtype == I8 else stored, dtype)[..., : self.lo.shape[-1]]


def _number(value: Tensor) -> str:
    return f"{value.item():.9g}" if value.is_floating_point() else str(value.item())
