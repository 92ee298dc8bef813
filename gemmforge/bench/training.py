"""Measures a chain, or a recipe with gradients: its forward and backward passes together. Runs in a worker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..autodiff.derive import Compound, compound_of
from ..build.function import linked
from ..recipe.chain import Chain
from ..recipe.chain_sizes import Ties, sizes_of_steps, with_sizes
from ..recipe.model import Size
from ..runtime.function import Function
from ..verify.gradients import chain_arguments, gradient_faults, trainable
from ..verify.worker import Step, describe_error
from .chain_baselines import in_pytorch, products_alone
from .machine import Machine
from .measure import BenchTask, Contender, Refused, fill, verified
from .problem import Arguments, Problem, flops_of
from .results import BARE, OURS, Row
from .timing import Clock, Method, race, rotation

Forward = Callable[[Arguments], Any]
# Gives a contender's forward pass and what it is. It may add tensors of its own to each set of arguments.
Maker = Callable[[Sequence[dict[str, Any]]], tuple[Forward, str]]

_CHECKED_ROWS = 256  # float64 autograd keeps tens of tensors of the product's size
_SECONDS = 300.0


@dataclass(frozen=True)
class PassesTask(BenchTask):
    """Its kernels are those of several recipes. Arguments that require a gradient get one in every call."""

    def precompile(self, machine: Machine) -> Iterator[Step]:
        yield from ()  # a backward pass is compiled only once its forward pass has run

    def arguments(self, machine: Machine, seed: int) -> dict[str, Any]:
        raise NotImplementedError

    def makers(self, machine: Machine) -> dict[str, Maker]:
        raise NotImplementedError

    def clock(self, machine: Machine) -> Clock:
        return machine.clock

    def functions(self, machine: Machine) -> dict[str, Function]:
        names = dict.fromkeys(built.recipe.name for built in self.kernels)
        return {name: machine.function([each for each in self.kernels if each.recipe.name == name]) for name in names}

    def measure(self, machine: Machine, method: Method) -> Iterator[Step | Row]:
        row = self.row()
        yield Step("preparing")
        first = self.arguments(machine, 0)
        set_bytes = sum(each.nbytes for each in first.values() if isinstance(each, Tensor))
        sets = rotation(lambda seed: self.arguments(machine, seed) if seed else first, set_bytes, machine.l2_bytes)
        contenders, peaks = {}, {}
        for name, make in self.makers(machine).items():
            if name in row.failures:
                continue
            yield Step(name, _SECONDS)
            try:
                forward, what = make(sets)
                passes = _BothPasses(forward)
                passes(first)
                peaks[name] = machine.peak_bytes(partial(passes, first))
                contenders[name] = Contender(passes, what)
            except Exception as error:
                row.failures[name] = str(error) if isinstance(error, Refused) else describe_error(error)
            machine.synchronize()

        yield Step("timing", 60 + 10 * method.seconds)
        calls = {name: each.call for name, each in contenders.items()}
        row = fill(
            row, race(calls, [(each,) for each in sets], method, twice=BARE, clock=self.clock(machine)), contenders
        )
        for name, figure in row.figures.items():
            figure.peak_bytes = peaks[name]
        yield row


class _BothPasses:
    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._incoming: list[Tensor] = []

    def __call__(self, arguments: Arguments) -> object:
        # New leaves, since autograd ties an old one to the stream on which it was first used.
        leaves = {name: x.detach().requires_grad_() for name, x in arguments.items() if getattr(x, "requires_grad", 0)}
        results = [each for each in tree_leaves(self._forward({**arguments, **leaves})) if each.requires_grad]
        self._incoming = self._incoming or [
            torch.randn_like(each, dtype=torch.float32).to(each.dtype) for each in results
        ]
        return results and torch.autograd.grad(results, list(leaves.values()), self._incoming, allow_unused=True)


@dataclass(frozen=True, kw_only=True)
class ChainTask(PassesTask):
    """Its size is that of the chain's first product."""

    compound: Compound

    @property
    def _sizes(self) -> list[Size]:
        return sizes_of_steps(self.compound.chain, self.size, Ties(self.compound.chain))

    def row(self) -> Row:
        chain = self.compound.chain
        pairs = zip(chain.steps, self._sizes, strict=True)
        flops = sum(flops_of(step.recipe, size) for step, size in pairs if step.multiplies)
        return Row(
            chain.name, "", self.size, self.set, flops=flops * (3 if chain.backward else 1), failures={**self.failures}
        )

    def arguments(self, machine: Machine, seed: int) -> dict[str, Any]:
        return self._draw(self._sizes, machine, seed)

    def makers(self, machine: Machine) -> dict[str, Maker]:
        chain, sizes = self.compound.chain, self._sizes

        def compiled(sets: Sequence[dict[str, Any]]) -> tuple[Forward, str]:
            return machine.compile(in_pytorch(chain, sizes, sets)), "torch.compile"

        makers: dict[str, Maker] = {OURS: lambda _: self._ours(machine)}
        if chain.first_product.multiplies:
            makers[BARE] = lambda sets: (products_alone(chain, sizes, sets), "the library's products alone")
        eager: dict[str, Maker] = {"eager": lambda sets: (in_pytorch(chain, sizes, sets), "PyTorch, eager")}
        return makers | (eager | {"compile": compiled} if self.pytorch else {})

    def _draw(self, sizes: Sequence[Size], machine: Machine, seed: int) -> dict[str, Any]:
        return trainable(self.compound.graph, chain_arguments(self.compound.chain, sizes, machine.device, seed))

    def _ours(self, machine: Machine) -> tuple[Forward, str]:
        """Each kernel is verified at its size, and the gradients that they give together at fewer rows."""
        chain: Chain = with_sizes(self.compound.chain, [self.size])
        written = [replace(step.recipe, shapes=step.shapes) for step in chain.steps]
        plans = []
        for recipe in (*written, *compound_of(chain).derived):
            kernels = [built for built in self.kernels if built.recipe.name == recipe.name]
            for size in recipe.shapes:
                problem = Problem(machine, kernels[0].recipe, size if recipe.reads_acc else replace(size, k=0))
                plans.append(f"{recipe.name}: {verified(problem, kernels)[1]}")
        function = linked(self.compound, list(self.functions(machine).values()))
        if chain.backward:
            few = sizes_of_steps(
                chain, replace(self.size, m=min(self.size.m, _CHECKED_ROWS), e=min(self.size.e, 4)), Ties(chain)
            )
            if faults := gradient_faults(function, chain, self._draw(few, machine, 0)):
                raise Refused(f"wrong results: {faults[0]}")
        names = [argument.name for argument in chain.arguments]
        return lambda arguments: function(**{name: arguments[name] for name in names}), "; ".join(plans)
