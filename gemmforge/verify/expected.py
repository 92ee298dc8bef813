"""Checks the results of one call, element by element."""

from collections.abc import Sequence
from functools import cached_property, partial

import torch
from torch import Tensor

from ..oracle.evaluate import evaluate_product
from ..oracle.problem import Arguments, ProductPart, ReferenceCall
from ..recipe.model import Recipe, Size
from ..recipe.signature import signature_of
from .accumulator import Factor, accumulator, factor_of
from .arithmetic import Intervals
from .bounds import Bounds
from .interval import Interval
from .verdict import Coverage, Failure, Verdict

Results = Tensor | Sequence[Tensor]


class Expected:
    """Bounds on every output for some arguments. They cost far more than a comparison, so share them."""

    @torch.no_grad()
    def __init__(self, recipe: Recipe, arguments: Arguments) -> None:
        self.signature = signature_of(recipe)
        self.values, _ = self.signature.bind((), arguments)
        self.signature.check(self.values)
        call = ReferenceCall(recipe, arguments)
        self.label = size_label(recipe, call.size)
        self.bounds = [Bounds(call, output) for output in recipe.outputs]
        for product in call.products:
            if not product.rows and recipe.problem == "ragged_m":
                continue
            b = factor_of(recipe, call.b(product), scaled=recipe.b.scale is not None)
            acc = partial(_accumulator, call, b)
            for output, part, value in evaluate_product(call, product, acc, Intervals(recipe.fast_math)):
                place = call.place(recipe.program.results[output.name].shape, part)
                self.bounds[recipe.outputs.index(output)].set(place, value)

    @cached_property
    def coverage(self) -> dict[str, Coverage]:
        return {bounds.output.name: Coverage(bounds.elements, *bounds.counts.tolist()) for bounds in self.bounds}

    @torch.no_grad()
    def check(self, results: Results) -> Verdict:
        outputs = self.signature.given_outputs(results)
        self.signature.check(self.values, outputs)
        failures = [
            Failure(self.label, bounds.output.name, *bounds.describe(result))
            for bounds, result in zip(self.bounds, outputs, strict=True)
            if bounds.count_wrong(result)
        ]
        return Verdict(failures, [] if failures else [self.label], dict(self.coverage))


def _accumulator(call: ReferenceCall, b: Factor, part: ProductPart) -> Interval:
    recipe = call.recipe
    return accumulator(recipe, factor_of(recipe, call.a(part), scaled=recipe.a.scale is not None), b)


def expect(recipe: Recipe, arguments: Arguments) -> Expected:
    """For a call that accumulates in place, take this before the call."""
    return Expected(recipe, arguments)


def check_call(recipe: Recipe, arguments: Arguments, results: Results) -> Verdict:
    return expect(recipe, arguments).check(results)


def size_label(recipe: Recipe, size: Size) -> str:
    return f"M={size.m} N={'+'.join(map(str, size.widths or [size.n]))} K={size.k}" + f" E={size.e}" * (
        recipe.problem != "dense"
    )
