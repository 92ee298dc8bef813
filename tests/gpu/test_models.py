"""Patched models in a real wheel."""

import functools
import importlib
import zipfile
from pathlib import Path

import pytest
import torch

from gemmforge.package.wheel import write_wheel
from gemmforge.recipe.chain import Chain
from tests.gpu.test_wheels import python
from tests.support.models import (
    OWN_KEYS,
    assert_autocast_holds,
    assert_generates,
    assert_patch_holds,
    model_sources,
    padded_batch,
    tiny,
)
from tests.support.prebuilt import TARGET, chain_kernels

pytestmark = pytest.mark.gpu
WIDER = {"device": "cuda", "hidden_size": 360, "intermediate_size": 520, "num_attention_heads": 6}
WIDER |= {"num_key_value_heads": 2, "initializer_range": 0.05}


@pytest.fixture(scope="module", params=TARGET.backends)
def kernels(request, tmp_path_factory):
    name, folder = f"modeller_{request.param}", tmp_path_factory.mktemp("modeller")
    chains = [each for each in model_sources() if isinstance(each, Chain)]
    wheel = write_wheel(name, "1.0", chain_kernels(model_sources(), request.param), folder, chains=chains)
    zipfile.ZipFile(wheel).extractall(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module(name)


def test_each_architecture(kernels):
    for model_type in OWN_KEYS:
        for head, length in (64, 12), (128, 333):
            stock = tiny(model_type, head_dim=head, **WIDER)
            assert_patch_holds(kernels, stock, batch=padded_batch("cuda", length))
            assert_autocast_holds(kernels, stock.float())
        assert_generates(kernels, tiny(model_type, **WIDER), "dynamic")


def test_a_deep_model_compiles(kernels):
    torch.compiler.reset()
    stock, compile_it = tiny("qwen3", num_hidden_layers=5, **WIDER), functools.partial(torch.compile, fullgraph=True)
    assert_patch_holds(kernels, stock, compile_it, padded_batch("cuda", 333))


def test_generate_with_a_static_cache_in_cuda_graphs(kernels):
    torch.compiler.reset()
    assert_generates(kernels, tiny("llama", **WIDER), "static")


def test_the_llama_example(kernels):
    arguments = ("-m", "examples.llama", "--kernels", kernels.__name__, "--layers", "2", "--part", "eager")
    site = str(Path(kernels.__file__).parents[1])
    assert python(*arguments, folder=Path(__file__).parents[2], PYTHONPATH=site).count("\nok ") == 3
