"""Derived gradients under autocast, torch.compile, checkpointing, FSDP2 and DTensor."""

import subprocess
import sys

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from gemmforge.oracle.chain import chain_reference
from tests.support.gradients import (
    assert_right_gradients,
    catalogue_chain,
    differentiable,
    draw,
    on_oracles,
    random_differentiable,
)
from tests.support.inline import tensor


def one_recipe():
    return differentiable("out = silu(acc + bias) * gain", inputs={"bias": tensor("bf16", "n"), "gain": "float"})


CASES = {
    "recipe": one_recipe,
    "chain": lambda: catalogue_chain("prenorm_mlp"),
    "experts": lambda: catalogue_chain("expert_mlp"),
    "scatter": lambda: random_differentiable(5),
}


@pytest.mark.parametrize("case", CASES)
def test_compiled_with_dynamic_sizes(case):
    compound = CASES[case]()
    function = on_oracles(compound)
    torch.compiler.reset()
    compiled = torch.compile(lambda **given: function(**given), fullgraph=True, dynamic=True, backend="aot_eager")
    assert_right_gradients(compiled, compound, draw(compound, m=37))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_right_gradients(compiled, compound, draw(compound, m=45))


@pytest.mark.parametrize("case", ["recipe", "chain"])
def test_autocast_casts_arguments_and_gradients_flow_back(case):
    compound = CASES[case]()
    function, narrow = on_oracles(compound), draw(compound)
    wide = {name: x.detach().float().requires_grad_() if torch.is_tensor(x) else x for name, x in narrow.items()}
    leaves = [name for name in narrow if torch.is_tensor(narrow[name])]
    with pytest.raises(TypeError, match="must have dtype"):
        function(**wide)
    compiled = torch.compile(lambda **given: function(**given), fullgraph=True, backend="aot_eager")
    for each, plain in ((function, function), (compiled, function), (chain_reference(compound.chain),) * 2):
        with torch.autocast("cpu", torch.bfloat16):
            result = each(**wide)
        found = torch.autograd.grad(result.sum(), [wide[name] for name in leaves])
        wanted = torch.autograd.grad(plain(**narrow).sum(), [narrow[name] for name in leaves])
        assert all(x.dtype == torch.float32 and torch.equal(x, y.float()) for x, y in zip(found, wanted, strict=True))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    compound = catalogue_chain("prenorm_mlp")
    function, plain, kept = on_oracles(compound), draw(compound), draw(compound)
    function(**plain).sum().backward()
    checkpoint(function, *kept.values(), use_reentrant=reentrant).sum().backward()
    assert all(torch.equal(plain[name].grad, kept[name].grad) for name in plain if name != "eps")


def test_two_ranks(tmp_path):
    command = [sys.executable, "-m", "tests.support.ranks", str(tmp_path / "store")]
    ranks = [subprocess.Popen([*command, rank], stderr=subprocess.PIPE, text=True) for rank in "01"]
    try:
        errors = [rank.communicate(timeout=300)[1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0], "\n".join(errors)
