"""Compares logits and gradients. Both bf16 models are measured against the stock model in float32."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import StaticCache

# Our error may be these multiples of the stock bf16 model's. The largest of many errors varies more than their mean.
MOST_RMS, MOST_LARGEST = 1.25, 2.0
_DECODE_STEPS = 4


@dataclass(frozen=True)
class Error:
    """Both are relative to the root mean square of the float32 result."""

    rms: float
    largest: float

    @staticmethod
    def of(result: Tensor, exact: Tensor) -> "Error":
        error, scale = result.float() - exact, exact.square().mean().sqrt()
        return Error((error.square().mean().sqrt() / scale).item(), (error.abs().max() / scale).item())


@dataclass(frozen=True)
class Comparison:
    name: str
    stock: Error
    ours: Error

    @property
    def holds(self) -> bool:
        return self.ours.rms <= MOST_RMS * self.stock.rms and self.ours.largest <= MOST_LARGEST * self.stock.largest


def compare(stock: Any, ours: Any, tokens: Tensor, backend: str | None) -> list[Comparison]:
    """With a `backend`, our model runs under torch.compile."""
    exact = dict(_results(copy.deepcopy(stock).float(), tokens, None))
    errors = {name: Error.of(result, exact[name]) for name, result in _results(stock, tokens, None)}
    found = dict(_results(ours, tokens, backend))
    return [Comparison(name, errors[name], Error.of(found[name], exact[name])) for name in exact]


def _results(model: Any, tokens: Tensor, backend: str | None) -> Iterator[tuple[str, Tensor]]:
    run: Any = torch.compile(model, fullgraph=True, backend=backend) if backend else model
    cache = StaticCache(model.config, max_cache_len=tokens.shape[1])
    with torch.no_grad():
        prefill = run(tokens, use_cache=False)
        model(tokens[:, :-_DECODE_STEPS], past_key_values=cache, logits_to_keep=1)
        following = [token[:, None].clone() for token in tokens[:, -_DECODE_STEPS:].T]
        steps = [run(token, past_key_values=cache).logits for token in following]
    yield "prefill logits", prefill.logits
    yield "decode logits", torch.cat(steps, dim=1)

    model.train()
    run(tokens, labels=tokens, use_cache=False).loss.backward()
    model.eval()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    model.zero_grad()
    for name, gradient in gradients.items():
        yield f"gradient of {name}", gradient
