"""The catalogue's `training` functions, forward and backward, against the PyTorch that a model has in their place.

A size is tokens x N x K of the first product. Results and gradients are first checked against float32.
"""

import importlib
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gemmforge.autodiff.derive import compound_of
from gemmforge.autodiff.sources import Source
from gemmforge.bench.machine import HostClock, Machine
from gemmforge.bench.measure import Refused
from gemmforge.bench.results import BARE, OURS, Row
from gemmforge.bench.timing import Clock
from gemmforge.bench.training import Forward, Maker, PassesTask
from gemmforge.package.training import FOLDER, read_pairing
from gemmforge.paths import RECIPES
from gemmforge.recipe.chain import Chain
from gemmforge.runtime.link import link
from gemmforge.verify.gradients import fault_of

_EPSILON = 1e-6
_PAIRED = ("swiglu_train", "swiglu_backward", "matmul_nt_bf16", "matmul_nn_bf16", "matmul_tn_bf16")


def swiglu_mlp(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    gate, up = F.linear(x, gate_up).chunk(2, -1)
    return F.linear(F.silu(gate) * up, down)


def prenorm_mlp(x: Tensor, norm_weight: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    """As `transformers` writes it."""
    wide = x.float()
    normed = norm_weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + _EPSILON)).to(x.dtype)
    return x + F.linear(F.silu(F.linear(normed, gate)) * F.linear(normed, up), down)


def linear_cross_entropy(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(x, weight).float(), target)


STOCK: dict[str, Callable[..., Tensor]] = {
    each.__name__: each for each in (swiglu_mlp, prenorm_mlp, linear_cross_entropy)
}


def sources_of(name: str) -> list[str]:
    """The recipes and chains that a row needs."""
    return [*sorted(read_pairing(RECIPES / FOLDER / f"{name}.py").recipes), *_PAIRED * (name == "swiglu_mlp")]


@dataclass(frozen=True, kw_only=True)
class TrainingTask(PassesTask):
    function: str
    sources: tuple[Source, ...]

    @property
    def _weights(self) -> dict[str, tuple[int, int]]:
        n, k = self.size.n, self.size.k
        return {
            "swiglu_mlp": {"gate_up": (n, k), "down": (k, n // 2)},
            "prenorm_mlp": {"gate": (n // 2, k), "up": (n // 2, k), "down": (k, n // 2)},
            "linear_cross_entropy": {"weight": (n, k)},
        }[self.function]

    def clock(self, machine: Machine) -> Clock:
        """Liger waits for the GPU, so no graph can hold it."""
        return _WallClock(machine.synchronize) if self.function == "linear_cross_entropy" else machine.clock

    def row(self) -> Row:
        flops = sum(6 * self.size.m * n * k for n, k in self._weights.values())
        return Row(self.function, "", self.size, self.set, flops=flops, failures=dict(self.failures))

    def arguments(self, machine: Machine, seed: int) -> dict[str, Any]:
        generator = torch.Generator(machine.device).manual_seed(seed)
        normal = partial(torch.randn, generator=generator, device=machine.device)
        floats = {"x": normal(self.size.m, self.size.k)}
        floats |= {"norm_weight": 1 + normal(self.size.k) / 4} if self.function == "prenorm_mlp" else {}
        floats |= {name: normal(n, k) / k**0.5 for name, (n, k) in self._weights.items()}
        made = {name: each.bfloat16().requires_grad_() for name, each in floats.items()}
        if self.function == "linear_cross_entropy":
            made["target"] = torch.randint(self.size.n, (self.size.m,), generator=generator, device=machine.device)
        return made

    def makers(self, machine: Machine) -> dict[str, Maker]:
        functions, stock = self.functions(machine), STOCK[self.function]
        names = list(self.arguments(machine, 0))
        graphs = [compound_of(each).graph for each in self.sources if isinstance(each, Chain)]
        ours = _training_function(self.function, link(list(functions.values()), graphs, "gemmforge_suite"))

        def maker(make: Callable[[], Callable[..., Tensor]], what: str, checked: bool = False) -> Maker:
            def made(sets: Sequence[dict[str, Any]]) -> tuple[Forward, str]:
                function = make()
                if checked:
                    _check(function, stock, {name: sets[0][name] for name in names})
                return lambda arguments: function(*(arguments[name] for name in names)), what

            return made

        makers = {OURS: maker(lambda: ours, f"training.{self.function}", checked=True), BARE: self._products}
        makers["compile"] = maker(lambda: machine.compile(stock), "torch.compile")
        if self.function == "swiglu_mlp":
            makers["by hand"] = maker(lambda: partial(_PairedMlp.apply, functions), "paired by hand", checked=True)
        if self.function == "linear_cross_entropy":
            makers["Liger"] = maker(_liger, "LigerFusedLinearCrossEntropyLoss")
        return makers

    def _products(self, sets: Sequence[dict[str, Any]]) -> tuple[Forward, str]:
        weights = self._weights
        for each in sets if "down" in weights else ():
            each["hidden"] = (
                torch.randn(self.size.m, self.size.n // 2, device=each["x"].device).bfloat16().requires_grad_()
            )
        return (
            lambda given: [F.linear(given["hidden" if name == "down" else "x"], given[name]) for name in weights],
            "torch.mm, three times for each weight",
        )


class _WallClock(HostClock):
    def capture(self, work: Callable[[], None]) -> Any:
        def until_done() -> None:
            work()
            self._synchronize()

        return super().capture(until_done)


def _training_function(name: str, functions: Mapping[str, Any]) -> Callable[..., Tensor]:
    """Imports the file as a wheel of these functions would."""
    for module in [module for module in sys.modules if module.startswith("suite_wheel")]:
        del sys.modules[module]
    sys.modules["suite_wheel"] = wheel = types.ModuleType("suite_wheel")
    vars(wheel).update(functions, __path__=[str(RECIPES)])
    return getattr(importlib.import_module(f"suite_wheel.{FOLDER}.{name}"), name)


def _check(function: Callable[..., Tensor], stock: Callable[..., Tensor], arguments: Mapping[str, Tensor]) -> None:
    wide = {name: x.detach().float().requires_grad_() if x.requires_grad else x for name, x in arguments.items()}
    trained = [name for name, each in arguments.items() if each.requires_grad]
    result, exact = function(*arguments.values()), stock(*wide.values())
    incoming = torch.randn_like(result)
    found = (result, *torch.autograd.grad(result, [arguments[name] for name in trained], incoming))
    wanted = (exact, *torch.autograd.grad(exact, [wide[name] for name in trained], incoming.float()))
    for label, have, want in zip(
        ["the result", *(f"the gradient of {name}" for name in trained)], found, wanted, strict=True
    ):
        # A weight's row that a target names has far larger terms than the others.
        squares = want.detach().square()
        typical = squares.mean(-1, keepdim=True).maximum(squares.mean()).sqrt()
        if fault := fault_of(label, have.detach(), want.detach().to(have.dtype), typical):
            raise Refused(f"wrong results: {fault}")


def _liger() -> Callable[..., Tensor]:
    loss = importlib.import_module("liger_kernel.transformers").LigerFusedLinearCrossEntropyLoss()
    return lambda x, weight, target: loss(weight, x, target)


class _PairedMlp(torch.autograd.Function):
    """The SwiGLU MLP with its backward pass written by hand."""

    @staticmethod
    def forward(ctx: Any, kernels: Mapping[str, Any], x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        hidden, saved = kernels["swiglu_train"](x, gate_up)
        ctx.kernels = kernels
        ctx.save_for_backward(x, gate_up, down, hidden, saved)
        return kernels["matmul_nt_bf16"](hidden, down)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (x, gate_up, down, hidden, saved), kernels = ctx.saved_tensors, ctx.kernels
        d_saved = kernels["swiglu_backward"](d_out, down, saved)
        of_input, of_weight = kernels["matmul_nn_bf16"], kernels["matmul_tn_bf16"]
        return None, of_input(d_saved, gate_up), of_weight(d_saved, x), of_weight(d_out, hidden)
