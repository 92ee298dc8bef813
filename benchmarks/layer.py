"""A Llama layer without its attention: four fused kernels, against `torch.compile` with merged weights.

The queries stand in for attention's result. The baseline and `ours` have each norm's weight folded into the next
matrix, and a compiled kernel finishes each of our norms. `ours, checkpoint` takes the weights apart and unfolded,
finishes its own norms, and also writes the KV cache.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gemmforge.bench.machine import Machine
from gemmforge.bench.measure import BenchTask, Contender, Refused, fill, fill_inductor_cache, verified
from gemmforge.bench.problem import Problem
from gemmforge.bench.results import BARE, OURS, Row
from gemmforge.bench.timing import Method, race, rotation
from gemmforge.recipe.model import Size
from gemmforge.recipe.widths import completed
from gemmforge.runtime.function import Function
from gemmforge.verify.worker import Step

from .model_sizes import Model, models

CHECKPOINT = f"{OURS}, checkpoint"

_EPSILON = 1e-5
_BLOCK = 128  # columns in each of `residual_sumsq`'s sums
_POSITIONS = 8192
_MOST_ERROR = 0.02  # relative, in the 2-norm, against PyTorch in float32. Rounding to bf16 gives about a third of that


class Arguments(NamedTuple):
    x: Tensor
    sumsq: Tensor  # of x, as the layer before leaves it
    rstd: Tensor
    position: Tensor
    cos: Tensor
    sin: Tensor
    qkv: Tensor
    out: Tensor
    gate_up: Tensor
    down: Tensor


class Checkpoint(NamedTuple):
    """What the recipes for a checkpoint's own tensors take besides."""

    position: Tensor  # and the cache's slots
    cos: Tensor
    sin: Tensor
    norm: Tensor
    keys: Tensor
    values: Tensor


def recipes_of(model: Model) -> dict[str, tuple[str, ...]]:
    """By contender, one for each product."""
    return {
        OURS: (f"rmsnorm_rope_{model.head // 2}", "residual_sumsq", "rmsnorm_swiglu", "residual_sumsq"),
        CHECKPOINT: (f"qkv_{model.head}", "residual_norm", "swiglu_parts", "residual_norm"),
    }


@dataclass(frozen=True)
class LayerTask(BenchTask):
    """Its kernels are those of all the layer's recipes, and its size is tokens x hidden x MLP."""

    model: str = ""

    def row(self) -> Row:
        flops = sum(2 * self.size.m * n * k for n, k in models()[self.model].layer())
        return Row(self.model, "", self.size, self.set, flops=flops, failures=dict(self.failures))

    def precompile(self, machine: Machine) -> Iterator[Step]:
        arguments = _arguments(models()[self.model], self.size.m, machine.device)
        yield from fill_inductor_cache(machine, in_pytorch, arguments)
        yield from fill_inductor_cache(machine, _rstd, (arguments.sumsq,))

    def measure(self, machine: Machine, method: Method) -> Iterator[Step | Row]:
        row, model, tokens = self.row(), models()[self.model], self.size.m
        yield Step("preparing")
        weight_bytes = sum(2 * n * k for n, k in model.layer())
        sets = rotation(lambda _: _arguments(model, tokens, machine.device), weight_bytes, machine.l2_bytes)
        yield Step("compile", 300)
        compiled = machine.compile(in_pytorch)
        finish_sums = torch.compile(_rstd, dynamic=False, fullgraph=True)
        compiled(*sets[0])
        finish_sums(sets[0].sumsq)
        yield Step("preparing")
        extras, recipes = _checkpoint(sets[0]), recipes_of(model)
        try:
            kernels, plans = self._verified(machine, model, recipes[OURS])
            _check(fused(kernels, finish_sums, sets[0]), sets[0])
            own_kernels, own_plans = self._verified(machine, model, recipes[CHECKPOINT])
            _check(on_checkpoint(own_kernels, extras, sets[0]), sets[0], halves=True)
        except Refused as refusal:
            yield replace(row, failures={OURS: str(refusal)})
            return
        contenders = {
            OURS: Contender(partial(fused, kernels, finish_sums), plans),
            f"{OURS}, products alone": Contender(lambda each: fused(kernels, lambda _: each.rstd, each), plans),
            CHECKPOINT: Contender(partial(on_checkpoint, own_kernels, extras), own_plans),
            BARE: Contender(_products, "torch.mm, four times"),
            "compile": Contender(lambda each: compiled(*each), "torch.compile"),
        }
        yield Step("timing", 30 + 10 * method.seconds)
        calls = {name: each.call for name, each in contenders.items()}
        yield fill(row, race(calls, [(each,) for each in sets], method, twice=BARE, clock=machine.clock), contenders)

    def _verified(self, machine: Machine, model: Model, names: Sequence[str]) -> tuple[list[Function], str]:
        functions, plans = [], []
        for name, (n, k) in zip(names, model.layer(), strict=True):
            kernels = [built for built in self.kernels if built.recipe.name == name]
            recipe = kernels[0].recipe
            shares = (model.heads, model.key_heads, model.key_heads) if len(recipe.b.parts) == 3 else ()
            size = completed(recipe, Size(self.size.m, n, k), shares=shares)
            function, plan, _ = verified(Problem(machine, recipe, size), kernels)
            functions.append(function)
            plans.append(plan)
        return functions, "; ".join(plans)


def fused(kernels: list[Function], finish_sums: Callable[[Tensor], Tensor], given: Arguments) -> Any:
    rope, attention_out, swiglu, mlp_down = kernels
    queries = given.out.shape[1]
    rotated = (len(given.qkv) + queries) // 2
    qkv = rope(given.x, given.qkv, finish_sums(given.sumsq), given.position, given.cos, given.sin, float(rotated))
    x, sumsq = attention_out(qkv[:, :queries], given.out, given.x)
    x, _ = mlp_down(swiglu(x, given.gate_up, finish_sums(sumsq)), given.down, x)
    return x, qkv[:, queries:rotated], qkv[:, rotated:]


def on_checkpoint(kernels: list[Function], extras: Checkpoint, given: Arguments) -> Any:
    qkv, attention_out, swiglu, mlp_down = kernels
    position, cos, sin, norm, keys, values = extras
    weights = given.qkv.split([given.out.shape[1], keys.shape[1], values.shape[1]])
    q, _, _ = qkv(given.x, *weights, given.rstd, position, position, cos, sin, out=(None, keys, values))
    x, scaled, rstd = attention_out(q, given.out, given.x, norm, _EPSILON)
    x, _, _ = mlp_down(swiglu(scaled, *given.gate_up.chunk(2), rstd), given.down, x, norm, _EPSILON)
    return x, keys, values


def in_pytorch(*tensors: Tensor, halves: bool = False) -> tuple[Tensor, ...]:
    """The layer's result, its keys and its values. RoPE pairs adjacent columns, or else the `halves` of a head."""
    x, _, _, position, cos, sin, qkv, out, gate_up, down = tensors
    hidden, queries = out.shape
    keys = (len(qkv) - queries) // 2
    q, k, v = F.linear(F.rms_norm(x, (hidden,), eps=_EPSILON), qkv).split([queries, keys, keys], -1)
    c, s = cos[position][:, None], sin[position][:, None]
    x = x + F.linear(_rotated(q, c, s, halves), out)
    gate, up = F.linear(F.rms_norm(x, (hidden,), eps=_EPSILON), gate_up).chunk(2, -1)
    return x + F.linear(F.silu(gate) * up, down), _rotated(k, c, s, halves), v


def _rotated(heads: Tensor, c: Tensor, s: Tensor, halves: bool) -> Tensor:
    dim, head = (-2, (2, c.shape[-1])) if halves else (-1, (c.shape[-1], 2))
    x, y = heads.unflatten(-1, (-1, *head)).unbind(dim)
    return torch.stack([x * c - y * s, x * s + y * c], dim).flatten(1).to(heads.dtype)


def _rstd(sumsq: Tensor) -> Tensor:
    return torch.rsqrt(sumsq.mean(-1) / _BLOCK + _EPSILON)


def _products(given: Arguments) -> Tensor:
    x = F.linear(F.linear(given.x, given.qkv)[:, : given.out.shape[1]], given.out)
    return F.linear(F.linear(x, given.gate_up)[:, : given.down.shape[1]], given.down)


def _arguments(model: Model, tokens: int, device: torch.device) -> Arguments:
    x = torch.randn(tokens, model.hidden, device=device).bfloat16()
    sumsq = x.float().square().unflatten(-1, (-1, _BLOCK)).sum(-1)
    position = torch.arange(tokens, device=device, dtype=torch.int32) % _POSITIONS
    angles = torch.rand(_POSITIONS, model.head // 2, device=device) * 2 * torch.pi
    weights = [(torch.randn(n, k, device=device) / k**0.5).bfloat16() for n, k in model.layer()]
    return Arguments(x, sumsq, _rstd(sumsq), position, angles.cos(), angles.sin(), *weights)


def _checkpoint(given: Arguments) -> Checkpoint:
    """The norms' weights are 1, so that folding them in changes nothing."""
    x, (hidden, queries) = given.x, given.out.shape
    caches = (x.new_zeros(len(x), (len(given.qkv) - queries) // 2) for _ in range(2))
    return Checkpoint(given.position.long(), given.cos.tile(2), given.sin.tile(2), x.new_ones(hidden), *caches)


def _check(results: tuple[Tensor, ...], given: Arguments, halves: bool = False) -> None:
    """Each kernel has been verified by itself. This shows that they were put together as the baseline's layer."""
    expected = in_pytorch(*(each.float() if each.is_floating_point() else each for each in given), halves=halves)
    error = max(float((got - want).norm() / want.norm()) for got, want in zip(results, expected, strict=True))
    if not error <= _MOST_ERROR:
        raise Refused(f"wrong results: the layer is {error:.1%} from PyTorch's")
