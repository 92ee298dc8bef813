"""The reference as a function with a wheel's signature."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..recipe.model import Output, Recipe
from ..recipe.signature import signature_of
from ..runtime.bits import bits_of, can_read
from ..runtime.overlap import check_memory, check_overlap
from .evaluate import Float64, evaluate_product
from .formats import encode
from .operands import swizzled_places
from .problem import KIND_TYPES, ProductPart, ReferenceCall


def reference_function(recipe: Recipe) -> Callable[..., Any]:
    """float64 maths, rounded once to the declared dtypes. Rows that nothing writes are zero unless `out` is given."""
    signature = signature_of(recipe)

    @torch.no_grad()
    def reference(*args: Any, **kwargs: Any) -> Any:
        values, out = signature.bind(args, kwargs)
        given = signature.given_outputs(out)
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
        return results[0] if len(results) == 1 else tuple(results)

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


def _accumulator(call: ReferenceCall, b: Tensor, part: ProductPart) -> Tensor:
    return (call.a(part) @ b.T).to(KIND_TYPES[call.recipe.acc.kind])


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
