"""Times training, prefill and decode. Decode replays CUDA graphs, which leaves the host out of it."""

import math
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from transformers import StaticCache

Calls = Mapping[str, Callable[[], object]]
Models = Mapping[str, Any]  # language models with the same weights

CONTEXT = 256  # tokens in the cache during decode
_TURN_SECONDS = 0.01


def training_calls(models: Models, batch: int, length: int, head: bool) -> Calls:
    """Both passes, with no optimiser. The embedding goes with the head: it too would outweigh so few layers."""
    tokens = _tokens(models["stock"], batch, length)
    embedded = models["stock"].get_input_embeddings()(tokens).detach()
    d_hidden = torch.randn_like(embedded)

    def step(model: Any) -> None:
        model.train()
        if head:
            model(tokens, labels=tokens, use_cache=False).loss.backward()
        else:
            given = embedded.detach().requires_grad_()
            model(inputs_embeds=given, use_cache=False).last_hidden_state.backward(d_hidden)
        model.zero_grad()

    return {name: partial(step, model) for name, model in _contenders(models, head).items()}


def prefill_calls(models: Models, batch: int, length: int, head: bool) -> Calls:
    """The head gives the last token's logits."""
    tokens, keys = _tokens(models["stock"], batch, length), {"logits_to_keep": 1} if head else {}
    contenders = _contenders(models, head).items()
    return {name: torch.no_grad()(partial(model.eval(), tokens, use_cache=False, **keys)) for name, model in contenders}


@torch.no_grad()
def decode_calls(models: Models, batch: int, head: bool) -> Calls:
    stock = models["stock"].eval()
    cache = StaticCache(stock.config, max_cache_len=CONTEXT + 8)
    stock(_tokens(stock, batch, CONTEXT), past_key_values=cache, logits_to_keep=1)
    token = _tokens(stock, batch, 1)
    return {name: partial(_decode, model.eval(), token, cache) for name, model in _contenders(models, head).items()}


def peak_mib(call: Callable[[], object]) -> float:
    """Above what was held before, such as the weights."""
    call()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def captured(calls: Calls) -> Calls:
    graphs = {name: torch.cuda.CUDAGraph() for name in calls}
    for name, call in calls.items():
        for _ in range(2):
            call()
        with torch.cuda.graph(graphs[name]):
            call()
    return {name: graph.replay for name, graph in graphs.items()}


def race(calls: Calls, seconds: float) -> dict[str, float]:
    """Mean microseconds a call. Contenders take turns and the GPU never rests, so all meet the same power limit."""
    order = list(calls)
    once = _run(calls, order * 2, 1)[len(order)][1]
    repeats = math.ceil(_TURN_SECONDS * 1e6 / once)
    rounds = max(len(order), round(seconds * 1e6 / (once * repeats * len(order))))
    # A contender runs faster after a lighter one, so the order is shuffled in each round.
    turns = [name for _ in range(rounds) for name in random.sample(order, len(order))]
    times = _run(calls, turns, repeats)[rounds // 4 * len(order) :]  # drop the warm-up, before power throttling
    return {name: statistics.fmean(time for own, time in times if own == name) for name in order}


def _tokens(model: Any, *shape: int) -> Tensor:
    return torch.randint(model.config.vocab_size, shape, device=model.device)


def _contenders(models: Models, head: bool) -> dict[str, Any]:
    torch.compiler.reset()  # dynamo limits how often one function is compiled
    eager = {name: model if head else model.base_model for name, model in models.items()}
    compiled = partial(torch.compile, fullgraph=True, dynamic=False)
    return eager | {f"{name} compiled": compiled(eager[name]) for name in ("stock", "ours")}


@torch.no_grad()
def _decode(model: Callable[..., object], token: Tensor, cache: StaticCache) -> object:
    for layer in cache.layers:
        layer.cumulative_length.fill_(CONTEXT)  # every replay decodes the same position
    return model(token, past_key_values=cache)


def _run(calls: Calls, turns: Sequence[str], repeats: int) -> list[tuple[str, float]]:
    """Each turn's microseconds a call."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(turns) + 1)]
    marks[0].record()
    for name, end in zip(turns, marks[1:], strict=True):
        for _ in range(repeats):
            calls[name]()
        end.record()
    torch.cuda.synchronize()
    spans = zip(turns, pairwise(marks), strict=True)
    return [(name, 1e3 * start.elapsed_time(end) / repeats) for name, (start, end) in spans]
