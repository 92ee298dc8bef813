"""Checks a function's gradients, element by element, against float64 autograd of its reference.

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
from ..runtime.chain import ChainFunction
from ..runtime.graph import Graph, is_literal
from ..runtime.schedule import Schedule
from .data import Layer, make_arguments
from .kinks import Disturbed

RELATIVE, OF_TYPICAL = 2**-6, 2**-5
_DRAWS = 3  # of further incoming gradients
_DISTURBANCES = (1000, 2000)  # seeds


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


def trainable(graph: Graph, arguments: dict[str, Any]) -> dict[str, Any]:
    """Makes each argument that can have a gradient require one."""
    for value, refusal in zip(arguments.values(), graph.backward.refusals if graph.backward else (), strict=False):
        if isinstance(value, Tensor) and value.is_floating_point() and not refusal:
            value.requires_grad_()
    return arguments


def gradient_faults(
    function: Callable[..., Any],
    chain: Chain,
    arguments: Mapping[str, Any],
    used: Sequence[int] = (),
    exact: bool = False,
) -> list[str]:
    """Of each argument that requires a gradient, from random gradients of the results that are `used`, or of all.

    An `exact` function computes in float64 too, so it must take the reference's side of every kink.
    """
    leaves = {name: each for name, each in arguments.items() if isinstance(each, Tensor) and each.requires_grad}
    follow = _Following(function, arguments)
    results = _listed(chain_reference(chain, passed_on=follow)(**arguments))
    places = [at for at in used or range(len(results)) if results[at].requires_grad]
    generator = torch.Generator(results[0].device).manual_seed(0)

    def draw() -> list[Tensor]:
        normal = (torch.randn(results[at].shape, generator=generator, device=results[at].device) for at in places)
        return [each.to(results[at].dtype) for each, at in zip(normal, places, strict=True)]

    def gradients(results: Tensor | Sequence[Tensor], incoming: list[Tensor], retain: bool = False) -> list[Tensor]:
        chosen = [_listed(results)[at] for at in places]
        found = torch.autograd.grad(chosen, list(leaves.values()), incoming, retain_graph=retain, allow_unused=True)
        return [torch.zeros_like(x) if each is None else each for each, x in zip(found, leaves.values(), strict=True)]

    def disturbed(seed: int, sign: int) -> list[Tensor]:
        reference = chain_reference(chain, lambda step: Disturbed(seed, sign, step.recipe.fast_math), follow)
        return gradients(reference(**arguments), incoming)

    incoming = draw()
    found, wanted = gradients(function(**arguments), incoming), gradients(results, incoming, retain=True)
    others = [gradients(results, draw(), retain=True) for _ in range(_DRAWS)]
    near = [disturbed(seed, sign) for seed in (() if exact else _DISTURBANCES) for sign in (1, -1)]
    faults = list(follow.faults.values())
    for at, (name, have, want) in enumerate(zip(leaves, found, wanted, strict=True)):
        squares = torch.stack([widened(each[at]).square() for each in (wanted, *others)]).mean(0).nan_to_num(0.0, 0.0)
        kinks = sum((widened(each[at]) - widened(want)).abs() for each in near)
        faults.append(fault_of(f"the gradient of {name}", have, want, squares.maximum(squares.mean()).sqrt(), kinks))
    return list(filter(None, faults))


class _Following:
    """Gives the reference what the function's own steps pass on, since either may round an element the other way."""

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        self._values, self.faults = dict(arguments), dict[str, str]()
        if isinstance(function, ChainFunction) and function.graph.backward:
            calls = function.graph.backward.forward
            with torch.no_grad():
                Schedule(calls, function.kernels, {name for call in calls for name in call.results}).run(self._values)

    def __call__(self, name: str, exact: Tensor) -> Tensor:
        if name not in self._values or not exact.is_floating_point():
            return exact
        want = widened(exact)
        have = torch.where(want == 0, want, widened(self._values[name]))  # a kernel leaves some rows unwritten
        slack = max(RELATIVE, 2 * torch.finfo(exact.dtype).eps) * (want.abs() + want.square().nanmean().sqrt())
        if (wrong := int((want.isfinite() & ~((have - want).abs() <= slack)).sum())) > 1 + exact.numel() // 1000:
            self.faults[name] = f"{name.partition('#')[0]} has {wrong} wrong elements, more than steps in it explain"
        return have.to(exact.dtype)


def fault_of(label: str, have: Tensor, want: Tensor, typical: Tensor, further: Tensor | float = 0) -> str:
    """Where `want` is not finite, as beyond the range of its dtype, anything passes."""
    if (have.shape, have.dtype) != (want.shape, want.dtype):
        return f"{label} is {have.dtype} {list(have.shape)}, not {want.dtype} {list(want.shape)}"
    form = torch.finfo(want.dtype)
    have, want = widened(have), widened(want)
    allowed = (
        max(RELATIVE, 2 * form.eps) * want.abs() + OF_TYPICAL * typical + form.smallest_normal * form.eps + further
    )
    wrong = (want.isfinite() & ~((have - want).abs() <= allowed)).nonzero()
    if not len(wrong):
        return ""
    at = tuple(wrong[0].tolist())
    first = f"{list(at)} is {have[at].item():.6g}, not {want[at].item():.6g} ± {allowed[at].item():.2g}"
    return f"{label} has {len(wrong)} wrong elements of {want.numel()}: {first}"


def _listed(results: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [results] if isinstance(results, Tensor) else results
