"""Which sizes of a chain's steps are tied together by the values that pass between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from ..errors import RecipeError, quote
from ..runtime.shapes import WHOLE, Argument, Dim
from .chain import Chain, Step
from .model import Size
from .signature import signature_of
from .sizes import checked_size
from .spellings import BrokenRule
from .widths import completed

Variable = tuple[int, str]  # a step's number, and an axis or ".PART"
Length = tuple[Variable, Fraction]  # a multiple of a variable

ONE: Variable = (-1, "")


class Ties:
    """Raises RecipeError where two steps cannot agree on a value's shape."""

    def __init__(self, chain: Chain) -> None:
        self._parents: dict[Variable, Length] = {}
        self.declared: dict[str, tuple[int, Argument]] = {}  # each tensor, as the first step that has it sees it
        for at, step in enumerate(chain.steps):
            for spec, value in values_of(step):
                self._match(chain, value, at, spec)

    def length(self, at: int, dim: Dim) -> Length | None:
        """As a multiple of the variable that stands for all that are tied to it. None if it can be any."""
        if dim.axis == "any" or dim.by:
            return None
        if not dim.axis or dim.over == WHOLE:
            return ONE, Fraction(dim.times)
        variable, factor = (at, f".{dim.part}" if dim.part else dim.axis), Fraction(dim.times, dim.over)
        while variable in self._parents:
            variable, ratio = self._parents[variable]
            factor *= ratio
        return variable, factor

    def _match(self, chain: Chain, value: str, at: int, spec: Argument) -> None:
        first_at, first = self.declared.setdefault(value, (at, spec))
        steps = chain.steps[first_at], chain.steps[at]
        # A batch is one of the leading dimensions that a dense recipe may take.
        flexible = any(signature_of(step.recipe).leading for step in steps) and first.has_e != spec.has_e
        pairs = list(zip(first.dims[::-1], spec.dims[::-1], strict=False))[: 1 if flexible else None]
        fits = abs(len(first.dims) - len(spec.dims)) == flexible
        if not (fits and all(self._tie(self.length(first_at, x), self.length(at, y)) for x, y in pairs)):
            raise RecipeError(
                steps[1].position,
                f"{quote(value.partition('#')[0])} is {first.shape_text} as `{first.name}` of {steps[0].recipe.name}, "
                f"which cannot be {spec.shape_text} as `{spec.name}` of {steps[1].recipe.name}",
                "The other values that the steps share tie their sizes together. Check the order of the arguments.",
            )

    def _tie(self, x: Length | None, y: Length | None) -> bool:
        if x is None or y is None:
            return True
        (root, factor), (other, other_factor) = sorted((x, y))
        if root != other:
            self._parents[other] = root, factor / other_factor
        return root != other or factor == other_factor


def values_of(step: Step) -> Iterator[tuple[Argument, str]]:
    yield from step.tensors
    yield from zip(signature_of(step.recipe).outputs, step.results, strict=True)


def with_sizes(chain: Chain, sizes: Sequence[Size]) -> Chain:
    """With none, it takes those of its first product's recipe that suit every step."""
    ties, found = Ties(chain), []
    for index, size in enumerate(sizes or chain.first_product.recipe.shapes):
        try:
            found.append(sizes_of_steps(chain, size, ties))
        except BrokenRule as broken:
            if sizes:
                raise BrokenRule(("shapes", index), broken.problem, broken.hint) from None
    steps = (replace(step, shapes=tuple(each[at] for each in found)) for at, step in enumerate(chain.steps))
    return replace(chain, steps=tuple(steps))


def sizes_of_steps(chain: Chain, size: Size, ties: Ties) -> list[Size]:
    """`size` is the first product's. Its K also stands for each width that it leaves open. Raises BrokenRule."""
    known: dict[Variable, Fraction] = {ONE: Fraction(1)}

    def solve(at: int, dim: Dim, default: int) -> int:
        variable, factor = ties.length(at, dim) or (ONE, Fraction(default))
        return -int(-known.setdefault(variable, default / factor) * factor // 1)

    def size_of(at: int, wish: Size) -> Size:
        recipe = chain.steps[at].recipe
        wish = completed(recipe, wish)
        m, k, e = (solve(at, Dim(axis), getattr(wish, axis)) for axis in "mke")
        widths = tuple(
            solve(at, Dim("n", part=name), width) for name, width in zip(recipe.b.parts, wish.widths, strict=False)
        )
        further = tuple(solve(at, Dim(f"k{term}"), depth) for term, depth in enumerate(wish.further, 2))
        for rows in ("gathered", "scattered"):
            solve(at, Dim(rows), m)
        n = solve(at, Dim("n"), sum(widths) or wish.n)
        return checked_size(recipe, Size(m, n, k, 1 if recipe.problem == "dense" else e, widths, further))

    first = chain.steps.index(chain.first_product)
    size = checked_size(chain.first_product.recipe, size)
    if (found := size_of(first, size)) != size:
        tied = f"{found.m} x {found.n} x {found.k}"
        raise BrokenRule(("n",), "the chain ties this product's sizes to one another", f"One that fits is {tied}.")
    defaults = (Size(size.m, size.k * (len(step.recipe.b.parts) or 1), size.k, size.e) for step in chain.steps)
    return [size if at == first else size_of(at, default) for at, default in enumerate(defaults)]
