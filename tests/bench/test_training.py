"""Rows of forward and backward passes, on the CPU with oracles for kernels."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from benchmarks.training import STOCK, TrainingTask, sources_of
from gemmforge.autodiff.sources import recipes_for
from gemmforge.bench.chain_baselines import in_pytorch
from gemmforge.bench.machine import HostClock
from gemmforge.bench.text import table
from gemmforge.bench.timing import Method
from gemmforge.bench.training import ChainTask
from gemmforge.build.function import binary_of
from gemmforge.epilogue.ops import POINTWISE
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import find_recipe_files, load_file
from gemmforge.recipe.model import Size
from gemmforge.recipe.signature import signature_of
from gemmforge.runtime.function import Function
from gemmforge.targets import DEFAULT_TARGET
from gemmforge.verify.gradients import fault_of
from tests.support.gradients import catalogue_chain, differentiable, draw, on_oracles, sizes_for
from tests.support.oracle_device import OracleDevice, made_up


class OnOracles:
    gpu, l2_bytes, device = "An oracle", 16, torch.device("cpu")
    clock = HostClock(lambda: None)

    def synchronize(self):
        pass

    def peak_bytes(self, work):
        return 2**20 * len(work())

    def function(self, kernels):
        recipe = kernels[0].recipe
        return Function(signature_of(recipe), [*map(binary_of, kernels)], lambda _: OracleDevice(recipe))

    def compile(self, function):
        torch.compiler.reset()
        return torch.compile(function, backend="aot_eager", fullgraph=True)


def measured(make_task, recipes, size, folder):
    kernels = tuple(made_up(recipe, DEFAULT_TARGET, 128, folder) for recipe in recipes)
    *_, row = make_task(kernels, size).measure(OnOracles(), Method(0.001, least_rounds=1))
    return row


def test_a_chain_is_timed_with_its_backward_pass(tmp_path):
    compound = catalogue_chain("prenorm_mlp")
    row = measured(partial(ChainTask, compound=compound), compound.recipes, Size(24, 64, 16), tmp_path)
    assert (list(row.figures), row.failures) == (["ours", "bare", "eager", "compile"], {})
    assert row.flops == 3 * 2 * 24 * 16 * (64 + 32)
    assert row.figures["ours"].peak_bytes == 5 * 2**20  # one for each gradient
    assert "Peak memory" in table([row])


def test_a_chain_with_no_product_has_no_bare_baseline(tmp_path):
    compound = catalogue_chain("rms_norm")
    row = measured(partial(ChainTask, compound=compound), compound.recipes, Size(24, 64, 16), tmp_path)
    assert (list(row.figures), row.failures) == (["ours", "eager", "compile"], {})
    assert "rms_norm" in table([row])


def test_wrong_gradients_are_not_timed(tmp_path, monkeypatch):
    monkeypatch.setitem(POINTWISE, "silu", replace(POINTWISE["silu"], derivative=("g",)))
    compound = differentiable("out = silu(acc)")
    row = measured(partial(ChainTask, compound=compound, pytorch=False), compound.recipes, Size(24, 32, 16), tmp_path)
    assert row.failed and "the gradient of a has" in row.failures["ours"]


@pytest.mark.parametrize("name", ["post_attention", "gelu_mlp"])
def test_the_baseline_computes_the_chain(name):
    compound = catalogue_chain(name)
    arguments = draw(compound)
    sets = [dict(arguments)]
    (result,) = in_pytorch(compound.chain, sizes_for(compound.chain, Size(37, 0, 0)), sets)(sets[0])
    wanted = on_oracles(compound)(**arguments).detach()
    assert not fault_of("out", result.detach(), wanted, wanted.float().std())


@pytest.mark.parametrize("name", STOCK)
def test_the_suites_rows(name, tmp_path):
    known = {each.name: each for path in find_recipe_files([RECIPES]) for each in load_file(path)}
    sources = tuple(known[each] for each in sources_of(name))
    row = measured(
        partial(TrainingTask, function=name, sources=sources), recipes_for(sources), Size(24, 64, 32), tmp_path
    )
    assert {"ours", "bare", "compile"} <= set(row.figures) and set(row.failures) <= {"Liger"}
