"""The products whose epilogue a step's derivative may be: none at all, its own again, or a later step's."""

from collections.abc import Sequence
from dataclasses import replace

from ..epilogue import ir
from ..epilogue.rules import width_step
from ..recipe.chain import Step
from ..recipe.model import Recipe
from ..runtime.graph import Call, literal
from .kernel import Frame
from .tape import MOST_TERMS, Product, Tape, frame_of

_NO_DEPTH = 16  # stands for K = 0 among the sizes to tune on


class Frames:
    """`calls` are for the forward pass. They make operands with K = 0, which carry the step's sizes and no data."""

    def __init__(self, step: Step, tape: Tape) -> None:
        self._step, self._tape = step, tape
        self.calls: list[Call] = []
        recipe, self._dtype = step.recipe, literal(step.recipe.a.dtype.torch_name)
        given = step.given
        self._empty = {
            name: self._glue("without_depth", given[name], literal(-1 if k_major else -2), self._dtype)
            for side, k_major in (("a", recipe.a_k_major), ("b", recipe.b_k_major))
            for name in recipe.tensors(side)
        }
        if recipe.gather:
            self._empty["a"] = self._with_rows(self._glue("length", given["gather"], literal(0)))

    def without_product(self) -> Frame:
        recipe = self._step.recipe
        operands = self._empty | ({"offsets": self._step.offsets} if self._step.offsets else {})
        shapes = [replace(size, k=_NO_DEPTH, further=()) for size in self._step.shapes]
        return Frame(operands, recipe.a.dtype, recipe.problem, "nt", shapes, recipe.b.parts)

    def of_one_row(self) -> Frame:
        frame = self.without_product()
        weights = {name: self._with_rows(self.length("n", name)) for name in self._step.recipe.tensors("b")}
        shapes = [replace(size, m=1, e=1) for size in frame.shapes]
        return replace(frame, operands={"a": self._with_rows(literal(1)), **weights}, problem="dense", shapes=shapes)

    def repeating(self) -> Frame:
        recipe = self._step.recipe
        inputs = {"scatter", *(item.name for item in recipe.inputs)}
        operands = {name: value for name, value in self._step.given.items() if name not in inputs}
        return Frame(operands, recipe.a.dtype, recipe.problem, recipe.layout, self._step.shapes, recipe.b.parts)

    def length(self, axis: ir.Axis, part: str) -> str:
        empty = self._empty["a" if axis == "m" else part or "b"]
        return self._glue(
            "length", self._glue("rows", empty) if self._step.recipe.problem == "dense" else empty, literal(-2)
        )

    def _with_rows(self, count: str) -> str:
        return self._glue("empty_operand", self._step.given["a"], count, self._dtype)

    def _glue(self, function: str, *arguments: str) -> str:
        self.calls.append(call := self._tape.glue_call(function, *arguments))
        return call.results[0]


def may_follow(step: Step, result: ir.Node, products: Sequence[Product]) -> bool:
    """Whether the products that make a result's gradient have the step's own rows, and fit one kernel."""
    recipe, cols = step.recipe, result.shape.cols
    alike = all(
        each.kind == products[0].kind and (each.problem, each.offsets) == (recipe.problem, step.offsets)
        for each in products
    )
    is_plain = result.shape.rows == ir.Extent() and cols is not None and cols.group == 1
    return alike and is_plain and 0 < len(products) <= MOST_TERMS and not recipe.scatter and len(recipe.segments) <= 1


def following(products: Sequence[Product], gradient: ir.Node) -> Frame:
    assert gradient.shape.cols
    return replace(frame_of(products), acc=gradient, scale=gradient.shape.cols.scale)


def takes_every_width(follower: Recipe, frame: Frame, origin: Recipe) -> bool:
    return (width_step(origin.program.multiples) * frame.scale).numerator % width_step(follower.program.multiples) == 0
