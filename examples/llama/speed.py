"""Times the MLP block and the whole model. Each contender replays a CUDA graph, which leaves the host out of it."""

import math
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from transformers import LlamaForCausalLM, StaticCache

Calls = Mapping[str, Callable[[], object]]

CONTEXT = 1024  # tokens in the cache during decode
_TURN_SECONDS = 0.01


def block_calls(stock: LlamaForCausalLM, ours: LlamaForCausalLM, batch: int, length: int) -> Calls:
    x = torch.randn(batch, length, stock.config.hidden_size, device=stock.device, dtype=stock.dtype)
    blocks = _contenders(stock.model.layers[0].mlp, ours.model.layers[0].mlp)
    return {name: partial(block, x) for name, block in blocks.items()}


def model_calls(stock: LlamaForCausalLM, ours: LlamaForCausalLM, batch: int, length: int) -> Calls:
    """A length of 1 is a step of decode. Any other is a prefill, which gives the last token's logits."""
    tokens = torch.randint(stock.config.vocab_size, (batch, length), device=stock.device)
    models = _contenders(stock, ours)
    if length > 1:
        return {name: partial(model, tokens, use_cache=False, logits_to_keep=1) for name, model in models.items()}
    cache = StaticCache(stock.config, max_cache_len=CONTEXT + 1)
    prompt = torch.randint(stock.config.vocab_size, (batch, CONTEXT), device=stock.device)
    stock(prompt, past_key_values=cache, logits_to_keep=1)
    return {name: partial(_decode, model, tokens, cache) for name, model in models.items()}


def race(calls: Calls, seconds: float) -> dict[str, float]:
    """Mean microseconds a call. Contenders take turns and the GPU never rests, so all meet the same power limit."""
    graphs = {name: _capture(call) for name, call in calls.items()}
    order = list(graphs)
    [(_, once)] = _run(graphs, order[:1], 3)
    replays = math.ceil(_TURN_SECONDS * 1e6 / once)
    rounds = max(len(order), round(seconds * 1e6 / (once * replays * len(order))))
    # A contender runs faster after a lighter one, so the order is shuffled in each round.
    turns = [name for _ in range(rounds) for name in random.sample(order, len(order))]
    times = _run(graphs, turns, replays)[rounds // 4 * len(order) :]  # drop the warm-up, before power throttling
    return {name: statistics.fmean(time for own, time in times if own == name) for name in order}


def _contenders(stock: nn.Module, ours: nn.Module) -> dict[str, Callable[..., object]]:
    torch.compiler.reset()  # dynamo limits how often one function is compiled
    compiled = partial(torch.compile, fullgraph=True, dynamic=False)
    return {"stock": stock, "stock compiled": compiled(stock), "ours": ours, "ours compiled": compiled(ours)}


def _decode(model: Callable[..., object], token: Tensor, cache: StaticCache) -> object:
    for layer in cache.layers:
        layer.cumulative_length.fill_(CONTEXT)  # every replay decodes the same position
    return model(token, past_key_values=cache)


def _capture(call: Callable[[], object]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    for _ in range(2):
        call()
    with torch.cuda.graph(graph):
        call()
    return graph


def _run(graphs: Mapping[str, torch.cuda.CUDAGraph], turns: Sequence[str], replays: int) -> list[tuple[str, float]]:
    """Each turn's microseconds a call."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(turns) + 1)]
    marks[0].record()
    for name, end in zip(turns, marks[1:], strict=True):
        for _ in range(replays):
            graphs[name].replay()
        end.record()
    torch.cuda.synchronize()
    spans = zip(turns, pairwise(marks), strict=True)
    return [(name, 1e3 * start.elapsed_time(end) / replays) for name, (start, end) in spans]
