"""A GPU made of the float64 reference and a fake clock. A plan's fields say how fast it is, and how it misbehaves."""

import os
import time
from dataclasses import replace
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from gemmforge import plan as plan_package
from gemmforge.build import pipeline
from gemmforge.build.function import binary_of
from gemmforge.cli import measuring
from gemmforge.oracle import reference_function
from gemmforge.plan.plan import Plan
from gemmforge.recipe.signature import signature_of
from gemmforge.runtime.dispatch import Pins
from gemmforge.runtime.function import Function
from gemmforge.runtime.launch import Cost
from gemmforge.targets import DEFAULT_TARGET
from tests.support.fake_clock import FakeClock

GPU = "NVIDIA H100 Fake"
OPERATION = 2000.0  # microseconds, for each of PyTorch's operations that makes a tensor

# By a plan's `stages`. Each of these is also the fastest by far.
WRONG, LAZY, DIES, HANGS, RAISES, EMPTY, DIES_IN_RACE, WRONG_WHEN_RAGGED = range(20, 28)


def microseconds(plan, m, splits):
    """Padding along M costs time, three splits are best, and gluon is a tenth slower."""
    if plan.stages >= WRONG:
        return 0 if plan.stages == EMPTY else 1000
    tiles = -(-m // plan.tile_m)
    return (1500 + tiles * (plan.tile_m + 32) + 40 * abs(splits - 3)) * (1.1 if plan.backend == "gluon" else 1)


class Clock(FakeClock):
    capturing = False

    def capture(self, work):
        clock = self

        class Charge(TorchDispatchMode):
            @classmethod
            def _should_skip_dynamo(cls):
                return False  # or each worker spends seconds importing it

            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                is_free = function.namespace != "aten" or function.is_view or "empty" in function.__name__
                clock.spend(0 if is_free else OPERATION)
                return function(*args, **(kwargs or {}))

        self.capturing = True
        with Charge():
            spent = super().capture(work)
        self.capturing = False
        return spent


class FakeFunction(Function):
    """The runtime's own checks and choice of binary, with the reference in place of a launch."""

    def __init__(self, kernels, clock, splits=None):
        device = SimpleNamespace(model=GPU, target="sm_90a", sms=132, resident=lambda binary, cluster: 132 // cluster)
        device.refusal = lambda binary: ""
        super().__init__(signature_of(kernels[0].recipe), [*map(binary_of, kernels)], lambda _: device, Pins(splits))
        self.kernels, self.clock = kernels, clock

    def pinned(self, binary=None, splits=None, **_):
        return FakeFunction(self.kernels, self.clock, splits)

    def run(self, values, out=None, is_operator=False):
        with _disable_current_modes():
            work = self._work(self.signature.check(values))
            choice = self.choose(work, values[0].device)
            built = self.kernels[self.binaries.index(choice.binary)]
            behaviour = built.plan.stages
            self.clock.spend(microseconds(built.plan, work.m, choice.geometry.cluster))
            if behaviour == DIES or (behaviour == DIES_IN_RACE and self.clock.capturing):
                os._exit(9)
            if behaviour == HANGS:
                time.sleep(600)
            if behaviour == RAISES:
                raise RuntimeError("CUDA_ERROR_INVALID_VALUE")
            if behaviour == LAZY:
                return out
            if self.clock.capturing:
                return self.signature.allocate(self.signature.check(values), "cpu")[0]
            names = [argument.name for argument in self.signature.arguments]
            results = reference_function(built.recipe)(**dict(zip(names, values, strict=True)), out=out)
            first = results[0] if isinstance(results, tuple) else results
            if first.numel() and (behaviour == WRONG or (behaviour == WRONG_WHEN_RAGGED and work.m % 8)):
                first[-1, -1] += 4
            return results


class FakeMachine:
    effort, gpu, l2_bytes, device = "tiny", GPU, 16, torch.device("cpu")

    def __init__(self):
        torch.set_num_threads(1)
        self.clock = self.host_clock = Clock()

    def synchronize(self):
        pass

    def function(self, kernels):
        return FakeFunction(kernels, self.clock)

    def compile(self, function, backend=None):
        """One pass for the product, and one for the epilogue."""

        def compiled(*arguments):
            with _disable_current_modes():
                self.clock.spend(2 * OPERATION)
                return function(*arguments)

        return compiled

    def facts(self):
        return {"gpu": GPU, "torch": "0", "runtime": "none"}


def plan(tile_m=128, stages=4, backend="cutedsl", **fields):
    return Plan(DEFAULT_TARGET, backend, tile_m, 128, 8, stages, 4, **fields)


def install(toolchain, monkeypatch, defaults=None, proposals=()):
    """Makes the command line run on this machine, with a planner that offers these plans."""
    defaults = defaults or [plan(), plan(backend="gluon")]

    def of(plans, backend):
        return [each for each in plans if each.backend == backend]

    def render(recipe, plan):
        source = toolchain.render(recipe, plan)
        cost = Cost(launch=1e4, step=1 + (plan.backend == "gluon"))
        return replace(source, launch=replace(source.launch, most_splits=4 if plan.split_k else 1, cost=cost))

    planner = SimpleNamespace(
        fallback_chains=lambda recipe, target, backend: [(each,) for each in of(defaults, backend)],
        candidates=lambda recipe, target, backend, size: of(proposals, backend),
        admit=toolchain.admit,
        notes=lambda recipe, target, backend: [],
    )
    toolchain.local = DEFAULT_TARGET
    monkeypatch.setattr(plan_package, "candidates", planner)
    monkeypatch.setattr(pipeline, "render", render)
    monkeypatch.setattr(measuring, "machine_type", lambda: FakeMachine)
