"""A call of any problem kind, cut into plain products of bounded size."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..epilogue.fold import to_f32
from ..epilogue.ir import FULL, Extent, Input, Shape, in_order
from ..epilogue.totals import totals_of_tiles
from ..recipe.model import Output, Recipe, Size
from ..recipe.signature import signature_of
from .formats import decode
from .operands import EncodedMatrix, Side, read_matrix

Arguments = Mapping[str, Any]  # by public name

KIND_TYPES = {"float": torch.float64, "int": torch.int64, "bool": torch.bool}

_PART_ELEMENTS = 1 << 25  # an epilogue keeps some tens of float64 tensors of this size alive


@dataclass(frozen=True)
class ProductPart:
    """Some rows of one expert's product. They start on a boundary of every group along m."""

    expert: int
    rows: range
    depth: range

    def rows_of(self, extent: Extent) -> slice:
        """The rows that it covers in a tensor whose rows have that extent."""
        return slice(extent.count(self.rows.start), extent.count(self.rows.stop))


def _in_one_batch_dimension(recipe: Recipe, arguments: Arguments) -> Arguments:
    if recipe.problem != "batched":
        return arguments
    specs = [spec for spec in signature_of(recipe).arguments if spec.has_e and arguments.get(spec.name) is not None]
    leading = {spec.name: arguments[spec.name].dim() - len(spec.dims) + 1 for spec in specs}
    batches = torch.broadcast_shapes(*(arguments[name].shape[:count] for name, count in leading.items()))

    def flat(tensor: Tensor, count: int) -> Tensor:
        rest = tensor.shape[count:]
        return tensor.expand((*batches, *rest)).reshape(math.prod(batches), *rest)

    return {**arguments, **{name: flat(arguments[name], count) for name, count in leading.items()}}


class ReferenceCall:
    """Arguments whose shapes and dtypes are known to fit the recipe."""

    def __init__(self, recipe: Recipe, arguments: Arguments) -> None:
        self.recipe = recipe
        self.arguments = arguments = _in_one_batch_dimension(recipe, arguments)
        self.device: torch.device = arguments["a"].device
        experts = 1
        if recipe.problem != "dense":
            experts = len(arguments["a" if recipe.problem == "batched" else "offsets"])
        a = self._matrix("a", "a", 0) if experts else None
        rows = len(arguments["gather"]) if recipe.gather else a.rows if a else 0
        widths = tuple(self._matrix("b", name, 0).rows if experts else 0 for name in recipe.tensors("b"))
        self.size = Size(rows, sum(widths), a.depth if a else 0, experts, widths if recipe.b.parts else ())
        self.widths = recipe.widths(self.size)

    @property
    def stacks_outputs(self) -> bool:
        """Whether outputs have a first dimension of experts."""
        return self.recipe.stacks_outputs

    def counts(self, shape: Shape, part: ProductPart | None = None) -> tuple[int, int]:
        """The rows and columns of a value, in one part or in the whole product."""
        rows = len(part.rows) if part else self.size.m
        cols = shape.cols.count(self.widths[shape.cols.part]) if shape.cols else 1
        return shape.rows.count(rows) if shape.rows else 1, cols

    def output_shape(self, output: Output) -> tuple[int, int, int]:
        """(Experts or 1, rows, columns). Columns count values, not bytes."""
        return self.size.e if self.stacks_outputs else 1, *self.counts(self.recipe.program.results[output.name].shape)

    def place(self, shape: Shape, part: ProductPart) -> tuple[int, slice]:
        """The index of a part in a tensor of `output_shape`."""
        return part.expert if self.stacks_outputs else 0, part.rows_of(shape.rows) if shape.rows else slice(None)

    @cached_property
    def products(self) -> list[ProductPart]:
        """Each expert's whole product. Offsets are clamped between the previous one and the axis's end."""
        m, k = range(self.size.m), range(self.size.k)
        if self.recipe.problem in ("dense", "batched"):
            return [ProductPart(expert, m, k) for expert in range(self.size.e)]
        along_m = self.recipe.problem == "ragged_m"
        products, start = [], 0
        for expert, offset in enumerate(self.arguments["offsets"].tolist()):
            owned = range(start, max(start, min(offset, len(m if along_m else k))))
            products.append(ProductPart(expert, owned, k) if along_m else ProductPart(expert, m, owned))
            start = owned.stop
        return products

    def parts(self, product: ProductPart) -> Iterator[ProductPart]:
        totals = totals_of_tiles(self.recipe.program.results)
        if any(total.axis == "m" for total in totals) or (totals and not product.rows):
            yield product
            return
        if not (self.size.n or totals):
            return
        nodes = in_order(self.recipe.program.results.values())
        unit = math.lcm(*(node.shape.rows.group for node in nodes if node.shape.rows))
        step = max(1, _PART_ELEMENTS // max(1, self.size.n, len(product.depth)) // unit) * unit
        for start in range(0, len(product.rows), step):
            yield ProductPart(product.expert, product.rows[start : start + step], product.depth)

    def a(self, part: ProductPart) -> Tensor:
        matrix = self._matrix("a", "a", part.expert)
        depth = slice(part.depth.start, part.depth.stop)
        if not self.recipe.gather:
            rows = torch.arange(part.rows.start, part.rows.stop, device=self.device)
            values, unit = matrix.values(rows, depth), self.recipe.offset_unit
            if depth.start % unit or depth.stop % unit:
                return torch.full_like(values, math.nan)
            return self._with_further("a", values, rows, part.expert)
        if not matrix.rows:
            return torch.zeros(len(part.rows), len(part.depth), dtype=torch.float64, device=self.device)
        wanted = self.arguments["gather"][part.rows.start : part.rows.stop].long()
        rows = wanted.clamp(0, matrix.rows - 1)
        return torch.where((rows == wanted)[:, None], matrix.values(rows, depth), 0.0)

    def b(self, part: ProductPart) -> Tensor:
        weights = [self._matrix("b", name, part.expert) for name in self.recipe.tensors("b")]
        depth = slice(part.depth.start, part.depth.stop)
        values = [each.values(torch.arange(each.rows, device=self.device), depth) for each in weights]
        whole = torch.cat(values) if len(values) > 1 else values[0]
        return self._with_further("b", whole, torch.arange(self.size.n, device=self.device), part.expert)

    def _with_further(self, side: Side, first: Tensor, rows: Tensor, expert: int) -> Tensor:
        """A sum of products is one product, of their operands side by side along K."""
        further = [self._matrix(side, name, expert).values(rows) for name in self.recipe.further(side)]
        return torch.cat([first, *further], 1) if further else first

    def input(self, source: Input, part: ProductPart) -> Tensor:
        """A table as it is; anything else with two dimensions, of which those that broadcast have length 1."""
        given = self.arguments.get(source.name)
        if given is None or source.dtype is None:
            number: Any = source.default if given is None else given
            value = to_f32(float(number)) if source.kind == "float" else int(number)
            return torch.full((1, 1), value, dtype=KIND_TYPES[source.kind], device=self.device)
        given = given[part.expert] if source.per_expert else given
        if source.table:
            return decode(given, source.dtype)
        rows, cols = self.counts(source.shape)
        given = given.reshape(rows, cols)
        if source.shape.rows:
            given = given[part.rows_of(source.shape.rows)]
        return decode(given, source.dtype)

    def destinations(self, output: Output) -> Tensor | None:
        """The output row of each of the problem's rows, or -1 if no expert owns it. None if every row stays put.

        Like `output_shape`, it starts with experts or 1.
        """
        if not self.recipe.scatters(output) and self.recipe.problem != "ragged_m":
            return None
        places = torch.full((self.output_shape(output)[0], self.size.m), -1, device=self.device)
        for product in self.products:
            rows = torch.arange(product.rows.start, product.rows.stop, device=self.device)
            if output.scatter and len(rows):
                rows = self.input(self.recipe.input(output.scatter), product)[:, 0]
            elif self.recipe.scatter:
                rows = self.arguments["scatter"][rows]
            places[self.place(FULL, product)] = rows
        return places

    def _matrix(self, side: Side, name: str, expert: int) -> EncodedMatrix:
        own = self.recipe.stacks(side)
        data, scale, zero = (self.arguments.get(name + suffix) for suffix in ("", "_scale", "_zero"))
        operand = self.recipe.a if side == "a" else self.recipe.b
        # Without a scale, those names are free for inputs.
        tensors = (data, scale if operand.scale else None, zero if operand.zero else None)
        data, scale, zero = (tensor[expert] if own and tensor is not None else tensor for tensor in tensors)
        assert data is not None
        return read_matrix(self.recipe, side, data, scale, zero)
