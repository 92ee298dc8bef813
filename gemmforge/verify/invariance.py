"""Checks `batch_invariant`: a row has the same bits in every batch, at every position, and from every binary."""

import math
import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..epilogue import ir
from ..oracle.operands import swizzled_places
from ..recipe.model import Recipe, Size
from ..recipe.signature import signature_of, sizes_of
from ..runtime.function import Function
from ..runtime.integers import round_up
from ..runtime.launch import Launch
from ..runtime.shapes import Argument, Sizes
from ..runtime.swizzle import swizzle
from ..runtime.views import SlowPathWarning
from .cases import Effort, ForcedGrid, each_dynamic_grid
from .data import make_arguments
from .sizes import legal_size
from .verdict import Failure, pattern

# The whole batch, and the first and last rows of smaller ones.
_SIZES = {"quick": Size(800, 712, 1160), "tiny": Size(48, 72, 72)}
_BATCHES = {"quick": ((0, 1), (3, 20), (77, 208), (131, 800)), "tiny": ((0, 1), (19, 48))}


def invariant_outputs(program: ir.Program, row_lists: Collection[str] = ()) -> set[str]:
    """Those that the promise covers: none of their values comes from another row, or from the row's number.

    The check puts the rows' numbers in `row_lists`, so what reads those is left out too.
    """

    def spans_rows(node: ir.Node) -> bool:
        if isinstance(node, ir.Reduce | ir.Split | ir.Join):
            return node.group.axis == "m"
        if isinstance(node, ir.Read):
            return node.input.name in row_lists
        return isinstance(node, ir.Coordinate | ir.Total) and node.axis == "m"

    whole = {name: node for name, node in program.results.items() if node.shape.rows == ir.Extent()}
    return {name for name, node in whole.items() if not any(map(spans_rows, ir.in_order([node])))}


class InvarianceChecker:
    """Its binaries must be those of one target and backend. The first one's results are the standard for all."""

    def __init__(self, recipe: Recipe, device: torch.device | str, effort: Effort = "quick") -> None:
        self._recipe, self._effort, self._signature = recipe, effort, signature_of(recipe)
        chunks = math.lcm(*(group.size for group in recipe.groups if group.chunked))
        size = _SIZES[effort]
        self._size = legal_size(
            recipe, Size(size.m, size.n, size.k, 1 if recipe.problem == "dense" else 3), chunks=chunks
        )
        # The simulator adds along K in NumPy's order, so there the product must be exact.
        self._arguments = make_arguments(recipe, self._size, device, layer="integers" if effort == "tiny" else "random")
        dims = [dim for argument in self._signature.arguments for dim in argument.swizzles or argument.dims]
        dims = [dim for dim in dims if dim.axis == "m"]
        self._unit = math.lcm(*(dim.over for dim in dims))  # rows that share an argument move together
        self._covered = invariant_outputs(recipe.program, recipe.row_lists)
        self._standard: dict[str, Tensor] = {}

    def check(self, function: Function, launch: Launch) -> list[Failure]:
        m = self._size.m
        self._standard = self._standard or self._results(function, 0, m)
        calls = [(0, m, grid) for grid in (ForcedGrid(), *each_dynamic_grid(launch))]
        for first, end in _BATCHES[self._effort]:
            calls.append((first // self._unit * self._unit, min(m, round_up(end, self._unit)), ForcedGrid()))
        failures = []
        for first, end, grid in calls:
            for name, result in self._results(grid.on(function), first, end).items():
                rows = (result != self._standard[name][first:end]).flatten(1).any(1).nonzero().flatten().tolist()
                if rows:
                    case = f"rows {first} to {end - 1} of {m} as a batch, {grid}"
                    problem = "is not batch-invariant: its bits differ from the first binary's in the whole batch"
                    failures.append(Failure(case, name, problem, (f"rows: {pattern(rows, end - first)}",)))
        return failures

    def _results(self, function: Function, first: int, end: int) -> dict[str, Tensor]:
        """Each covered output's bytes, with the rows first."""
        arguments = {each.name: self._rows(each, first, end) for each in self._signature.arguments}
        sizes, device = sizes_of(self._recipe, replace(self._size, m=end - first)), arguments["a"].device
        outputs = self._signature.allocate(sizes, device)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SlowPathWarning)
            function(**arguments, out=outputs[0] if len(outputs) == 1 else outputs)
        named = zip(self._signature.outputs, outputs, strict=True)
        return {
            each.name: _bytes(_unswizzled(each, result, sizes).movedim(int(self._recipe.stacks_outputs), 0))
            for each, result in named
            if each.name in self._covered
        }

    def _rows(self, argument: Argument, first: int, end: int) -> Any:
        value = self._arguments[argument.name]
        if argument.name in ("scatter", *self._recipe.row_lists):
            return torch.arange(end - first, dtype=value.dtype, device=value.device).repeat(*value.shape[:-1], 1)
        if argument.name == "offsets" and self._recipe.problem == "ragged_m":
            return (value - first).clamp(0, end - first)
        if argument.swizzles and (rows := argument.swizzles[0]).axis == "m":
            low, high = (rows.length(Sizes(row, 0, 0)) for row in (first, end))
            plain = _unswizzled(argument, value, sizes_of(self._recipe, self._size))
            return swizzle(plain[..., low:high, :].view(value.dtype))
        for at, dim in enumerate(argument.dims):
            if dim.axis == "m":
                low, high = (dim.length(Sizes(row, 0, 0)) for row in (first, end))
                value = value.narrow(at, low, high - low).clone(memory_format=torch.contiguous_format)
        return value


def _unswizzled(argument: Argument, tensor: Tensor, sizes: Sizes) -> Tensor:
    if not argument.swizzles:
        return tensor
    rows, cols = (dim.length(sizes) for dim in argument.swizzles)
    return tensor.view(torch.uint8)[..., swizzled_places(rows, cols, tensor.device)]


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1).contiguous().view(torch.uint8).view(len(tensor), -1)
