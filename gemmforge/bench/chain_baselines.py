"""A chain in PyTorch, for autograd to differentiate. Each function adds what it needs to the sets of arguments."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..recipe.chain import Chain, Step
from ..recipe.model import Size
from ..runtime.graph import is_literal
from ..verify import make_arguments
from . import pytorch
from .product import Arguments, product_of


def in_pytorch(chain: Chain, sizes: Sequence[Size], sets: Sequence[dict[str, Any]]) -> Callable[[Arguments], Any]:
    steps = [_step(step, size, sets) for step, size in zip(chain.steps, sizes, strict=True)]
    results = chain.results

    def forward(arguments: Arguments) -> Any:
        values = dict(arguments)
        for step in steps:
            values.update(step(values))
        return [values[name] for name in results]

    return forward


def _step(step: Step, size: Size, sets: Sequence[dict[str, Any]]) -> Callable[[Arguments], dict[str, Any]]:
    recipe, product, results = step.recipe, product_of(step.recipe), step.results
    whole = product.around(recipe, size, pytorch.define(pytorch.source(recipe, size, product.fuses_bias)))
    named = {name: value for name, value in step.arguments.items() if not is_literal(value)}
    fixed = {name: json.loads(value[1:]) for name, value in step.arguments.items() if is_literal(value)}
    for item in (item for item in recipe.inputs if fixed.get(item.name, 0) is None):
        fixed[item.name] = item.default
        if item.dtype:
            like = make_arguments(recipe, size, next(x.device for x in sets[0].values() if torch.is_tensor(x)))
            fixed[item.name] = torch.full_like(like[item.name], item.default or 0)
    weights, dim = [step.arguments[name] for name in recipe.tensors("b")], -2 if recipe.b_k_major else -1
    if weights[1:] and all(name in sets[0] for name in weights):  # a library multiplies fastest by one weight
        for each in sets:
            merged = torch.cat([each[name] for name in weights], dim)
            each[" ".join(weights)] = merged.detach().requires_grad_(merged.requires_grad)
        weights = [" ".join(weights)]
    is_plain, sizing = recipe.a.plain and recipe.b.plain, "" if step.multiplies else step.sizing_input
    a_k_major, b_k_major = recipe.a_k_major, recipe.b_k_major

    def run(values: Arguments) -> dict[str, Any]:
        arguments = {**fixed, **{name: values[value] for name, value in named.items()}}
        if sizing:
            operands = {"x": values[sizing]}
        elif is_plain:
            x, w = (
                arguments["a"],
                torch.cat([values[name] for name in weights], dim) if weights[1:] else values[weights[0]],
            )
            operands = {
                "x": x if a_k_major else x.mT,
                "w": w if b_k_major else w.mT,
                "offsets": arguments.get("offsets"),
            }
        else:
            operands = product.prepare(arguments)
        return dict(zip(results, whole(arguments, operands), strict=False))

    return run


def products_alone(chain: Chain, sizes: Sequence[Size], sets: Sequence[dict[str, Any]]) -> Callable[[Arguments], Any]:
    """On operands of their own, which need gradients if the chain has them."""
    device = next(each.device for each in sets[0].values() if torch.is_tensor(each))
    products = []
    for at, (step, size) in enumerate(zip(chain.steps, sizes, strict=True)):
        for seed, each in enumerate(sets if step.multiplies else ()):
            operands = product_of(step.recipe).prepare(make_arguments(step.recipe, size, device, seed))
            for name in "xw":
                operands[name] = operands[name].detach().requires_grad_(bool(chain.backward))
            each.update({f"{at} {name}": value for name, value in operands.items()})
            products += [(at, product_of(step.recipe).multiply, list(operands))] * (seed == 0)
    return lambda given: [multiply({name: given[f"{at} {name}"] for name in names}) for at, multiply, names in products]
