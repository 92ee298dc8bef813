"""A backward pass as it is derived: its calls, and the terms of each gradient that are still to be added."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..dtypes import Dtype
from ..epilogue import ir
from ..epilogue.infer import Builder
from ..recipe.model import Layout, Operand, Output, Problem, Recipe, Size
from ..runtime.graph import Call, literal
from .derived import derived_recipe
from .factors import RowFactor
from .kernel import Frame, Kernel, call_of

MOST_TERMS = 3


@dataclass(frozen=True)
class Stored:
    """A term that is a tensor."""

    value: str
    offsets: str = ""  # if set, only the rows that these give to an expert are written
    optional: bool = False  # it is None where a result was not used


@dataclass(frozen=True)
class Product:
    """A term that is `a @ b`. It waits, since an earlier step's derivative may yet become its epilogue."""

    origin: Recipe
    problem: Problem
    layout: Layout
    a: str
    b: str
    offsets: str
    shapes: tuple[Size, ...]

    @property
    def kind(self) -> tuple[Problem, Layout, Dtype, str]:
        """Products of one kind can be the terms of one kernel."""
        return self.problem, self.layout, self.origin.a.dtype, self.offsets


def frame_of(products: Sequence[Product]) -> Frame:
    first = products[0]
    operands = {"offsets": first.offsets} if first.offsets else {}
    for suffix, product in zip(("", "2", "3"), products, strict=False):
        operands |= {f"a{suffix}": product.a, f"b{suffix}": product.b}
    sizes = zip(*(product.shapes for product in products), strict=True)
    shapes = [replace(size, further=tuple(other.k for other in others)) for size, *others in sizes]
    return Frame(operands, first.origin.a.dtype, first.problem, first.layout, shapes)


class Tape:
    def __init__(self, row_factors: Sequence[RowFactor] = ()) -> None:
        self.operands_of_factors = {each.factor: each.operand for each in row_factors}
        self.calls: list[Call] = []
        self.recipes: list[Recipe] = []
        self.terms: dict[str, list[Stored | Product]] = defaultdict(list)
        self.refusals: dict[str, str] = {}
        self._count = 0

    def name(self, hint: str) -> str:
        self._count += 1
        return f"{hint.partition('#')[0]}#d{self._count}"

    def glue_call(self, function: str, *arguments: str) -> Call:
        return Call(f".{function}", arguments, (self.name(arguments[0]),))

    def glue(self, function: str, *arguments: str) -> str:
        self.calls.append(call := self.glue_call(function, *arguments))
        return call.results[0]

    def launch(self, kernel: Kernel) -> None:
        self.calls.append(kernel.call)
        self.recipes.append(kernel.recipe)

    def multiply(self, products: Sequence[Product], hint: str, addend: str = "") -> str:
        """Their sum, by a kernel that is the same for every step with such a product."""
        frame, origin = frame_of(products), products[0].origin
        build, operand = Builder(origin.position(""), ()), Operand(frame.dtype)
        inputs = [ir.Input("c", frame.dtype, ir.FULL, per_expert=frame.problem == "batched")] * bool(addend)
        value = build.apply("add", build.acc("float"), build.read(inputs[0])) if addend else build.acc("float")
        recipe = derived_recipe(
            replace(origin, groups=()),
            f"product__{frame.layout}_{frame.dtype}",
            ir.Program({"out": value}, {}),
            frame.shapes,
            a=operand,
            b=operand,
            outputs=[Output("out", frame.dtype)],
            inputs=inputs,
            problem=frame.problem,
            layout=frame.layout,
            terms=len(products),
            fast_math=False,
            doc="A product of a backward pass.",
        )
        self.launch(Kernel(recipe, call_of(recipe, {**frame.operands, "c": addend}, [result := self.name(hint)])))
        return result

    def stored(self, terms: Sequence[Stored | Product], hint: str, offsets: str = "") -> list[Stored]:
        """Tensors with the same sum. They are written at least in the rows that `offsets` give to an expert."""
        tensors = [term for term in terms if isinstance(term, Stored)]
        waiting = [term for term in terms if isinstance(term, Product)]
        while waiting:
            alike = [each for each in waiting if each.kind == waiting[0].kind][:MOST_TERMS]
            waiting = [each for each in waiting if not any(each is other for other in alike)]
            addend = next((each for each in tensors if each.offsets == alike[0].offsets), None)
            if addend:
                tensors.remove(addend)
            tensors.append(Stored(self.multiply(alike, hint, addend.value if addend else ""), alike[0].offsets))
        return [
            each if each.offsets in ("", offsets) else Stored(self.glue("owned", each.value, each.offsets, literal(0)))
            for each in tensors
        ]

    def gradient(self, value: str) -> str:
        """All of it as one tensor, or "" if it is zero."""
        tensors = [each.value for each in self.stored(self.terms.pop(value, []), f"d_{value}")]
        return functools.reduce(functools.partial(self.glue, "add"), tensors) if tensors else ""
