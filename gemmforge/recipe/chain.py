"""A checked chain: calls of recipes, which together are one function."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ..epilogue.ir import FULL
from ..errors import Position
from ..runtime.graph import Call, is_literal, literal
from ..runtime.shapes import Argument
from .model import BackwardMode, Recipe, Size
from .signature import signature_of

NONE = literal(None)


@dataclass(frozen=True, eq=False)
class Step:
    """Each value of a chain has its own name, even where the text assigns one twice."""

    recipe: Recipe
    arguments: Mapping[str, str]  # by the recipe's name for each: a value, or a literal
    results: tuple[str, ...]
    position: Position
    source: str = ""
    shapes: tuple[Size, ...] = ()  # at each of the chain's sizes

    @property
    def multiplies(self) -> bool:
        return self.arguments["a"] != NONE

    @property
    def offsets(self) -> str:
        """Under `ragged_m`, the value that gives each expert its rows."""
        return self.arguments["offsets"] if self.recipe.problem == "ragged_m" else ""

    @property
    def given(self) -> dict[str, str]:
        """As `arguments`, with the operands that `calls` makes where there is no product."""
        return dict(zip(self.arguments, self.calls[-1].arguments, strict=True))

    @property
    def tensors(self) -> list[tuple[Argument, str]]:
        """Those that are given, each with its value."""
        specs = (spec for spec in signature_of(self.recipe).arguments if not spec.is_number)
        return [(spec, self.arguments[spec.name]) for spec in specs if not is_literal(self.arguments[spec.name])]

    @property
    def sizing_input(self) -> str:
        """With no product, the value that gives M and N."""
        whole = (item.name for item in self.recipe.inputs if item.shape == FULL)
        return next((self.arguments[name] for name in whole if self.arguments[name] != NONE), "")

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        """The last is the recipe's. With no product, the others make it operands with K = 0."""
        call = Call(self.recipe.name, tuple(self.arguments.values()), self.results, source=self.source)
        if self.multiplies:
            return (call,)
        like, dtype = self.sizing_input, literal(self.recipe.a.dtype.torch_name)
        a, width, b = (f"{self.results[0]}.{name}" for name in "anb")
        return (
            Call(".without_depth", (like, literal(-1), dtype), (a,), source=self.source),
            Call(".length", (like, literal(-1)), (width,)),
            Call(".empty_operand", (like, width, dtype), (b,)),
            replace(call, arguments=(a, b, *call.arguments[2:])),
        )


@dataclass(frozen=True, eq=False)
class Chain:
    name: str
    doc: str
    arguments: tuple[Argument, ...]  # as the steps that take them declare them
    steps: tuple[Step, ...]
    results: tuple[str, ...]
    backward: BackwardMode
    positions: Mapping[str, Position]
    text: str = ""

    def position(self, key: str) -> Position:
        return self.positions.get(key, self.positions[""])

    @property
    def recipes(self) -> list[Recipe]:
        return list(dict.fromkeys(step.recipe for step in self.steps))

    @property
    def first_product(self) -> Step:
        """Its sizes are the chain's."""
        return next((step for step in self.steps if step.multiplies), self.steps[0])

    @property
    def outputs(self) -> tuple[Argument, ...]:
        pairs = (zip(step.results, signature_of(step.recipe).outputs, strict=True) for step in self.steps)
        specs = {spec.name: spec for spec in self.arguments} | {name: spec for pair in pairs for name, spec in pair}
        return tuple(replace(specs[name], name=name.partition("#")[0]) for name in self.results)


def chain_of(recipe: Recipe) -> Chain:
    """The recipe as a chain of one step."""
    arguments, position = signature_of(recipe).arguments, recipe.position("")
    results = tuple(f"{output.name}#" for output in recipe.outputs)
    step = Step(recipe, {each.name: each.name for each in arguments}, results, position, shapes=recipe.shapes)
    return Chain(recipe.name, recipe.doc, arguments, (step,), results, recipe.backward, recipe.positions)
