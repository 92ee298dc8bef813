"""The leaves of a lowered epilogue: inputs, constants and the problem's sizes."""

import math
from dataclasses import replace
from fractions import Fraction

from ...dtypes import I32, I64, Kind
from ...epilogue import ir
from ...recipe.model import Recipe, Scale
from ...runtime.shapes import WHOLE
from ..arguments import width
from .arithmetic import PointwiseBuilder, bounds_of, register_for
from .values import Piece, TensorChunk, Value

INDEX = (0, int(I32.highest) - 1)


class Reads:
    def __init__(self, recipe: Recipe, make: PointwiseBuilder) -> None:
        self._recipe, self._make = recipe, make

    def constant(self, kind: Kind, number: float) -> Value:
        return self._make.constant({"bool": bool, "int": int, "float": float}[kind](number))

    def batch(self, side: str | None = None) -> Value:
        """Of the results, or of an operand, which may be broadcast."""
        return self._make.make("batch", "i32", detail=side, bounds=INDEX)

    def size(self, axis: int, part: str = "", least: int = 0) -> Value:
        """M, or else N or a part's width."""
        name = width(self._recipe, part).name if axis else "m"
        return self._make.make("size", "i32", detail=name, bounds=(least, int(I32.highest)))

    def count(self, size: Value, span: Fraction) -> Value:
        """How many elements of that span cover a size."""
        make = self._make
        if span.denominator > 1:
            # The runtime refuses a tensor whose extent passes 32 bits.
            size = make.make("mul", "i32", size, make.constant(span.denominator), bounds=size.bounds)
        if span.numerator == 1:
            return size
        return make.apply("add", make.apply("floordiv", make.apply("sub", size, 1), span.numerator), 1)

    def after_earlier_parts(self, position: Value, part: str, span: Fraction) -> Value:
        """A column of one weight, as a column of the whole product."""
        parts = self._recipe.b.parts
        for earlier in parts[: parts.index(part)] if part else ():
            position = self._make.apply("add", position, self.count(self.size(1, earlier), span))
        return position

    def input(self, source: ir.Input, index: list[Value], batch: Value, piece: Piece) -> Value:
        """`index` is the row and column that the input has, or a table's."""
        make = self._make
        if source.integer:
            return make.make("number", "i64", detail=source.name, bounds=bounds_of(I64))
        if source.dtype is None:
            return make.make("number", "f32", detail=source.name)
        index = [batch] * source.per_expert + index[:: -1 if source.column_major else 1]
        tensor = self.chunk(source, piece if source.shape.cols else Piece())
        value = make.decode(self.stored(tensor, index), source.dtype)
        if source.default is None:
            return value
        given = make.apply("ne", make.make("given", "i32", detail=tensor, bounds=(0, 1)), 0)
        return make.apply("where", given, value, self.constant(source.kind, source.default))

    def row_scale(self, side: str, operand: str, scale: Scale, row: Value) -> Value:
        """Of one row of the tensor `operand`."""
        make, height = self._make, scale.block[0]
        block = make.constant(0) if height == WHOLE else make.apply("floordiv", row, height)
        index = [self.batch(side)] * self._recipe.stacks(side) + [block, make.constant(0)]
        tensor = TensorChunk(f"{operand}_scale", scale.dtype, make.storage(scale.dtype), len(index))
        return make.decode(self.stored(tensor, index), scale.dtype)

    def in_whole_blocks(self, acc: Value) -> Value:
        """The product of an expert whose K has block scales. The scheduler ends an empty K at 0, and a bad one at 1."""
        make, end = self._make, self._make.make("k_end", "i32", bounds=INDEX)
        other = make.apply("where", make.apply("eq", end, 0), 0.0, math.nan)
        return make.apply("where", make.apply("gt", end, 1), acc, other)

    def chunk(self, source: ir.Input, piece: Piece) -> TensorChunk:
        assert source.dtype
        rank = source.per_expert + (len(source.table) or bool(source.shape.rows) + bool(source.shape.cols))
        storage = self._make.storage(source.dtype)
        chunk = TensorChunk(source.name, source.dtype, storage, rank, piece, transposed=source.column_major)
        return replace(chunk, is_table=bool(source.table))

    def stored(self, tensor: TensorChunk, index: list[Value]) -> Value:
        dtype = tensor.dtype
        if dtype.kind == "float" and tensor.storage != "u8":
            return self._make.make("read", "f32", *index, detail=tensor)
        bounds = (0, 255) if tensor.storage == "u8" else bounds_of(dtype)
        return self._make.make("read", register_for(bounds), *index, detail=tensor, bounds=bounds)
