"""One case made ready: guarded arguments and the bounds on their results, for any number of binaries."""

import copy
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..oracle.operands import swizzled_places
from ..recipe.model import Recipe
from ..recipe.signature import sizes_of
from .bounds import Bounds
from .cases import Case
from .data import SPARE_ROWS, make_arguments
from .expected import expect
from .guards import Frame, is_poison
from .verdict import Failure, pattern


@dataclass(frozen=True)
class PendingCall:
    """A call that may still be running."""

    buffers: list[Tensor]
    faults: Tensor  # for each output: its wrong elements, then its touched guards


class Trial:
    def __init__(self, recipe: Recipe, case: Case, device: torch.device) -> None:
        self.device, self._sizes = device, sizes_of(recipe, case.size, scattered=case.size.m + SPARE_ROWS)
        seed = zlib.crc32(repr(case).encode())
        self._plain = make_arguments(recipe, case.size, device, seed, case.layer, True, case.product) | dict.fromkeys(
            case.omitted
        )
        self.expected = expect(recipe, self._plain)
        self.label = f"{self.expected.label}, {case.layer}" + ", unaligned" * (not case.aligned)
        self.label += f", a product near {case.product:g}" if case.product else ""
        self.label += f", without {', '.join(case.omitted)}" if case.omitted else ""
        # Half of the cases have M contiguous in a_scale.
        self._turns_scales = bool(recipe.a.scale and not recipe.a.scale.swizzled and seed % 2)
        self._place(partial(Frame, aligned=case.aligned))

    def moved(self, frame: Callable[..., Frame]) -> "Trial":
        """The same values at other strides. `frame` takes a shape, a dtype, and `column_major` or `dense`."""
        trial = copy.copy(self)
        trial._place(frame)
        return trial

    def _place(self, frame: Callable[..., Frame]) -> None:
        signature, sizes = self.expected.signature, self._sizes
        self.arguments = dict(self._plain)
        for argument in signature.arguments:
            if isinstance(plain := self._plain[argument.name], Tensor):
                turned = argument.column_major or (argument.name == "a_scale" and self._turns_scales)
                place = frame(plain.shape, plain.dtype, column_major=turned, dense=argument.transform != "none")
                self.arguments[argument.name] = place.hold(plain)
        self.frames = [frame(out.shape(sizes), out.dtype, column_major=out.column_major) for out in signature.outputs]
        pairs = zip(self.frames, self.expected.bounds, strict=True)
        self.guards = [_guards(place, bounds, self.device) for place, bounds in pairs]

    def attempt(self, function: Callable[..., Any]) -> PendingCall:
        buffers = [frame.buffer(self.device) for frame in self.frames]
        outputs = tuple(frame.cut(buffer) for frame, buffer in zip(self.frames, buffers, strict=True))
        function(**self.arguments, out=outputs[0] if len(outputs) == 1 else outputs)
        faults = []
        for at, bounds in enumerate(self.expected.bounds):
            faults += [bounds.count_wrong(outputs[at]), self._touched(at, buffers[at]).sum()]
        return PendingCall(buffers, torch.stack(faults))

    def explain(self, attempt: PendingCall, label: str) -> list[Failure]:
        failures = []
        for at, (wrong, touched) in enumerate(attempt.faults.view(-1, 2).tolist()):
            bounds, frame, buffer = self.expected.bounds[at], self.frames[at], attempt.buffers[at]
            if wrong:
                failures.append(Failure(label, bounds.output.name, *bounds.describe(frame.cut(buffer))))
            if touched:
                problem = f"{touched:,} elements were written outside the result"
                failures.append(Failure(label, bounds.output.name, problem, _strays(frame, self._touched(at, buffer))))
        return failures

    def _touched(self, at: int, buffer: Tensor) -> Tensor:
        return self.guards[at] & ~is_poison(buffer)


def _guards(frame: Frame, bounds: Bounds, device: torch.device) -> Tensor:
    """The elements of a buffer that must keep their poison, among them the rows that nothing is stored at."""
    guards = torch.ones(frame.length, dtype=torch.bool, device=device)
    destinations = bounds.destinations
    if bounds.output.swizzled:
        _, rows, cols = bounds.lo.shape
        places = swizzled_places(rows, cols, device)
        frame.cut(guards)[..., places if destinations is None else places[destinations[0] >= 0]] = False
        return guards
    if destinations is None:
        frame.cut(guards).fill_(False)
        return guards
    outer = frame.shape[:-1] if bounds.has_cols else frame.shape
    rows = outer[-1]
    places = torch.where((destinations >= 0) & (destinations < rows), destinations, rows)
    unwritten = torch.ones(len(places), rows + 1, dtype=torch.bool, device=device).scatter_(1, places, False)
    frame.cut(guards).copy_(unwritten[:, :rows].reshape(*outer, *[1] * bounds.has_cols))
    return guards


def _strays(frame: Frame, touched: Tensor) -> tuple[str, ...]:
    places = touched.nonzero().flatten() - frame.offset
    lines, along = places.div(frame.pitch, rounding_mode="floor"), places % frame.pitch
    return (
        f"the output has shape {list(frame.shape)} and strides {list(frame.strides)}",
        f"lines from its start: {pattern(lines.unique().tolist(), frame.length // frame.pitch)}",
        f"places along those lines: {pattern(along.unique().tolist(), frame.pitch)}",
    )
