"""The reference as a function with a wheel's signature."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..recipe.model import Output, Recipe
from ..recipe.signature import signature_of
from ..runtime.autocast import autocast
from ..runtime.bits import bits_of, can_read
from ..runtime.overlap import check_memory, check_overlap
from .evaluate import Float64, evaluate_product
from .formats import encode
from .gradients import StraightThrough, Tracked, WithGradients, widened
from .operands import swizzled_places
from .problem import KIND_TYPES, Arguments, ProductPart, ReferenceCall


def reference_function(recipe: Recipe) -> Callable[..., Any]:
    """float64 maths, rounded once to the declared dtypes. Rows that nothing writes are zero unless `out` is given."""
    signature = signature_of(recipe)

    def reference(*args: Any, **kwargs: Any) -> Any:
        values, out = signature.bind(args, kwargs)
        values, given = autocast(signature.arguments, values), signature.given_outputs(out)
        results = compute(values, given)
        needs = [isinstance(value, Tensor) and value.requires_grad for value in values]
        if torch.is_grad_enabled() and any(needs) and not given:
            specs = zip(signature.arguments, values, needs, strict=True)
            named = {spec.name: widened(value) if need else value for spec, value, need in specs}
            pairs = zip(results, tracked_outputs(recipe, named, results, WithGradients()), strict=True)
            results = tuple(result if real is None else StraightThrough.apply(real, result) for result, real in pairs)
        return results[0] if len(results) == 1 else results

    @torch.no_grad()
    def compute(values: tuple[Any, ...], given: tuple[Any, ...]) -> tuple[Tensor, ...]:
        sizes = signature.check(values, given)
        if can_read(values[0]):
            check_memory(signature, [value for value in (*values, *given) if isinstance(value, Tensor)])
        check_overlap(signature, values, given)
        call = ReferenceCall(
            recipe, {argument.name: value for argument, value in zip(signature.arguments, values, strict=True)}
        )
        results = signature.allocate(sizes, call.device, given)
        if any(result.numel() for result in results):
            computed = _outputs(call)
            for at, (output, result) in enumerate(zip(recipe.outputs, results, strict=True)):
                if not given or given[at] is None:
                    bits_of(result).zero_()
                plain = result.resolve_neg()
                _store(bits_of(plain), bits_of(encode(computed[output.name], output.dtype)), call, output)
                if plain is not result:
                    result.copy_(plain)
        return results

    reference.__name__ = reference.__qualname__ = recipe.name
    reference.__doc__ = recipe.doc
    return reference


def _outputs(call: ReferenceCall) -> dict[str, Tensor]:
    """Each is [experts or 1, rows, columns], with its rows in their order before any scatter."""
    results = call.recipe.program.results
    outputs = {
        output.name: torch.zeros(call.output_shape(output), dtype=KIND_TYPES[output.dtype.kind], device=call.device)
        for output in call.recipe.outputs
    }
    for product in call.products:
        accumulator = partial(_accumulator, call, call.b(product))
        for output, part, value in evaluate_product(call, product, accumulator, Float64()):
            outputs[output.name][call.place(results[output.name].shape, part)] = value
    return outputs


def tracked_outputs(
    recipe: Recipe, arguments: Arguments, results: Sequence[Tensor], arithmetic: WithGradients
) -> list[Tensor | None]:
    """The `results` that are floats, in float64 and in autograd's graph. So are the arguments that need it."""
    call = ReferenceCall(recipe, arguments)
    # Every such tensor gets a gradient, even if that is zeros.
    nothing = sum(each.flatten()[:0].sum() for each in arguments.values() if getattr(each, "requires_grad", False))
    floats = [output for output, result in zip(recipe.outputs, results, strict=True) if result.is_floating_point()]
    zeros = partial(torch.zeros, dtype=torch.float64, device=call.device)
    computed = {output: zeros(call.output_shape(output)) for output in floats}
    for product in call.products:
        accumulator = partial(_tracked_accumulator, arithmetic, call, call.b(product))
        for output, part, value in evaluate_product(call, product, accumulator, arithmetic):
            if output in floats:
                computed[output][call.place(recipe.program.results[output.name].shape, part)] = value.real
    stored = {output: zeros(result.shape) for output, result in zip(recipe.outputs, results, strict=True)}
    for output in floats:
        _store(stored[output], computed[output], call, output)
    return [stored[output] + nothing if output in floats else None for output in recipe.outputs]


def _accumulator(call: ReferenceCall, b: Tensor, part: ProductPart) -> Tensor:
    return (call.a(part) @ b.T).to(KIND_TYPES[call.recipe.acc.kind])


def _tracked_accumulator(arithmetic: WithGradients, call: ReferenceCall, b: Tensor, part: ProductPart) -> Tracked:
    return arithmetic.product(_accumulator(call, b, part))


def _store(result: Tensor, stored: Tensor, call: ReferenceCall, output: Output) -> None:
    if not output.swizzled:
        return _store_rows(result, stored, call, output)
    places = swizzled_places(stored.shape[1], stored.shape[2], call.device)
    plain = result[..., places]
    _store_rows(plain, stored, call, output)
    result[..., places] = plain


def _store_rows(result: Tensor, stored: Tensor, call: ReferenceCall, output: Output) -> None:
    destinations = call.destinations(output)
    if destinations is None:
        result.copy_(stored.reshape(result.shape))
        return
    has_cols = call.recipe.program.results[output.name].shape.cols
    result = result if has_cols else result[..., None]
    experts, rows = ((destinations >= 0) & (destinations < result.shape[-2])).nonzero(as_tuple=True)
    leading = torch.unravel_index(experts, result.shape[:-2]) if result.dim() > 2 else ()
    result[(*leading, destinations[experts, rows])] = stored[experts, rows]
