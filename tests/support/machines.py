"""The places where a recipe can run, behind one interface, so that a hard case is written once."""

import functools
from dataclasses import dataclass

import pytest
import torch

from gemmforge.build.function import function_of
from gemmforge.oracle import reference_function
from gemmforge.plan.candidates import fallback_chains
from gemmforge.recipe.model import Size
from gemmforge.targets import DEFAULT_TARGET, TARGETS, Target
from gemmforge.verify import make_arguments
from gemmforge.verify.guards import Frame
from tests.support.prebuilt import TARGET, kernels_of, recipes
from tests.support.refusals import is_known_refusal


@dataclass(frozen=True)
class Machine:
    name: str  # a backend on the GPU, or "simulator"
    simulated: Target = DEFAULT_TARGET

    @property
    def device(self):
        return torch.device("cpu" if self.name == "simulator" else "cuda:0")

    def kernel(self, name):
        """It chooses among its binaries, as in a wheel."""
        target, backend = (self.simulated, "gluon") if self.name == "simulator" else (TARGET, self.name)
        if is_known_refusal(recipes()[name], target, backend):
            pytest.skip(f"{backend} does not serve {name} on {target}")
        return _function(self, name)

    def each_binary(self, name):
        function = self.kernel(name)
        return [function.pinned(binary) for binary in function.binaries]

    def every_way(self, name):
        """Each binary, and the reference."""
        return [*self.each_binary(name), reference_function(recipes()[name])]

    def integers(self, name, *size, seed=0, **options):
        self.kernel(name)
        return make_arguments(recipes()[name], Size(*size), self.device, seed, "integers", **options)

    def operands(self, m, n, k, seed=0):
        """For `linear`, with a bias of zeros."""
        a, b, bias = self.integers("linear", m, n, k, seed=seed).values()
        return a, b, bias.zero_()

    def tensor(self, values, dtype=torch.bfloat16):
        return torch.as_tensor(values).to(dtype).to(self.device)


@functools.cache
def _function(machine, name):
    if machine.name != "simulator":
        return function_of(kernels_of(name, machine.name))
    from gemmforge.simulator import simulated_function

    plans = [chain[0] for chain in fallback_chains(recipes()[name], machine.simulated, "gluon")]
    return simulated_function(recipes()[name], min(plans, key=lambda plan: plan.tile_m * plan.tile_n))


GPUS = [pytest.param(Machine(backend), id=backend, marks=pytest.mark.gpu) for backend in TARGET.backends]
on_gpus = pytest.mark.parametrize("machine", GPUS)
everywhere = pytest.mark.parametrize("machine", [*GPUS, pytest.param(Machine("simulator"), id="simulator")])
# Each of these has its own kernel template, and sm_80 and gfx942 convert fp8 in software.
_SIMULATED = [TARGETS[name] for name in ("sm_90a", "sm_80", "sm_100a", "gfx942", "gfx1250")]
in_every_family = pytest.mark.parametrize(
    "machine", [*GPUS, *(pytest.param(Machine("simulator", target), id=f"simulated-{target}") for target in _SIMULATED)]
)


def framed(tensor, **placement):
    """A copy with poison all around it."""
    return Frame(tensor.shape, tensor.dtype, **placement).hold(tensor)


def product(a, b):
    return a.double() @ b.double().mT


def assert_exact(result, wanted):
    """`wanted` is float64, and small enough for f32, so that PyTorch's cast rounds it once."""
    torch.testing.assert_close(result, wanted.to(result.dtype), rtol=0, atol=0, equal_nan=True)
