"""Checks a chain's results and gradients, element by element, against float64 autograd of its reference.

A gradient is a sum of terms that are each rounded to 16 bits a few times. So an element may be off by a share of its
own size, and of the typical size of such a sum, which the reference shows under other incoming gradients.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..oracle.chain import chain_reference
from ..oracle.gradients import widened
from ..recipe.chain import Chain
from ..recipe.model import Size
from ..runtime.graph import is_literal
from .data import Layer, make_arguments

RELATIVE, OF_TYPICAL = 2**-6, 2**-5
_DRAWS = 3  # of further signs


def chain_arguments(
    chain: Chain,
    sizes: Sequence[Size],
    device: torch.device | str,
    seed: int = 0,
    layer: Layer = "random",
    uneven: bool = False,
) -> dict[str, Any]:
    """By name, for these sizes of its steps. They keep each product near 1."""
    made: dict[str, Any] = {}
    for at, (step, size) in enumerate(zip(chain.steps, sizes, strict=True)):
        own = make_arguments(step.recipe, size, device, seed + 1000 * at, layer, uneven)
        if step.arguments["a"] not in (argument.name for argument in chain.arguments):  # which is near 1 itself
            for name in (name for name in step.recipe.tensors("b") if step.recipe.b.plain):
                own[name] = own[name] * 2.0 ** -round(math.log2(max(1, size.k)) / 4)
        made = {value: own[name] for name, value in step.arguments.items() if not is_literal(value)} | made
    return {argument.name: made[argument.name] for argument in chain.arguments}


def gradient_faults(
    function: Callable[..., Any], chain: Chain, arguments: Mapping[str, Any], seed: int = 0, used: Sequence[int] = ()
) -> list[str]:
    """Of each argument that requires a gradient, from random gradients of the results that are `used`, or of all."""
    leaves = {name: each for name, each in arguments.items() if isinstance(each, Tensor) and each.requires_grad}
    ours, exact = (_listed(each(**arguments)) for each in (function, chain_reference(chain)))
    places = [at for at in used or range(len(exact)) if exact[at].requires_grad]
    generator = torch.Generator(exact[0].device).manual_seed(seed)

    def draw() -> list[Tensor]:
        normal = (torch.randn(exact[at].shape, generator=generator, device=exact[at].device) for at in places)
        return [each.to(exact[at].dtype) for each, at in zip(normal, places, strict=True)]

    def gradients(results: Sequence[Tensor], incoming: list[Tensor], retain: bool) -> list[Tensor]:
        chosen = [results[at] for at in places]
        found = torch.autograd.grad(chosen, list(leaves.values()), incoming, retain_graph=retain, allow_unused=True)
        return [torch.zeros_like(x) if each is None else each for each, x in zip(found, leaves.values(), strict=True)]

    incoming = draw()
    found, wanted = gradients(ours, incoming, False), gradients(exact, incoming, True)
    squares = [widened(each).square() for each in wanted]
    for _ in range(_DRAWS):
        squares = [
            old + widened(new).square() for old, new in zip(squares, gradients(exact, draw(), True), strict=True)
        ]
    faults = []
    for name, have, want, square in zip(leaves, found, wanted, squares, strict=True):
        mean = (square / (_DRAWS + 1)).nan_to_num(0.0, 0.0)
        faults.append(fault_of(f"the gradient of {name}", have, want, mean.maximum(mean.mean()).sqrt()))
    return list(filter(None, faults))


def fault_of(label: str, have: Tensor, want: Tensor, typical: Tensor) -> str:
    """Where `want` is not finite, as beyond the range of its dtype, anything passes."""
    if (have.shape, have.dtype) != (want.shape, want.dtype):
        return f"{label} is {have.dtype} {list(have.shape)}, not {want.dtype} {list(want.shape)}"
    form = torch.finfo(want.dtype)
    have, want = widened(have), widened(want)
    allowed = max(RELATIVE, 2 * form.eps) * want.abs() + OF_TYPICAL * typical + form.smallest_normal * form.eps
    wrong = (want.isfinite() & ~((have - want).abs() <= allowed)).nonzero()
    if not len(wrong):
        return ""
    at = tuple(wrong[0].tolist())
    first = f"{list(at)} is {have[at].item():.6g}, not {want[at].item():.6g} ± {allowed[at].item():.2g}"
    return f"{label} has {len(wrong)} wrong elements of {want.numel()}: {first}"


def _listed(results: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [results] if isinstance(results, Tensor) else results
