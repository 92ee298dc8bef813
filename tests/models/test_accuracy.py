"""A patched model is as near float32 as the stock bf16 model is."""

import copy
import functools
import heapq

import pytest
import torch
import transformers

from examples.llama.accuracy import MOST_RMS
from gemmforge.autodiff.sources import recipes_for
from gemmforge.plan.candidates import fallback_chains
from gemmforge.simulator import simulated_function
from gemmforge.targets import DEFAULT_TARGET
from tests.support.models import (
    OWN_KEYS,
    assert_as_near,
    assert_autocast_holds,
    assert_patch_holds,
    model_sources,
    padded_batch,
    results_of,
    tiny,
)

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Long enough that the first token, whose activations are huge and whose error varies most, does not decide.
TEXT = heapq.__about__


@functools.cache
def in_simulator(name):
    recipe = next(each for each in recipes_for(model_sources()) if each.name == name)
    return simulated_function(recipe, fallback_chains(recipe, DEFAULT_TARGET, "gluon")[-1][0])


@pytest.mark.parametrize("model_type", OWN_KEYS)
def test_each_architecture_in_the_simulator(kernels, monkeypatch, model_type):
    def run(function, values, out=None, is_operator=False):
        ran.add(function.__name__)
        with torch.no_grad():
            return in_simulator(function.__name__).run(values, out)

    ran = set()
    monkeypatch.setattr(type(kernels._functions["swiglu_parts"]), "run", run)
    assert_patch_holds(kernels, tiny(model_type))
    assert any("qkv" in name and "__backward" in name for name in ran)


def test_real_weights(kernels):
    try:
        stock = transformers.AutoModelForCausalLM.from_pretrained(REAL, dtype=torch.bfloat16)
        tokens = transformers.AutoTokenizer.from_pretrained(REAL)(TEXT, return_tensors="pt").input_ids[:, :384]
    except OSError as error:
        pytest.skip(f"{REAL} cannot be downloaded: {error}")

    @torch.no_grad()
    def results(model):
        output = model(tokens, labels=tokens)
        losses = torch.nn.functional.cross_entropy(output.logits[0, :-1].float(), tokens[0, 1:], reduction="none")
        return output.logits.float(), losses, output.loss

    exact, theirs, ours = results(copy.deepcopy(stock).float()), results(stock), results(kernels.models.patch(stock))
    for at in 0, 1:
        assert (ours[at] - exact[at]).norm() <= MOST_RMS * (theirs[at] - exact[at]).norm()
    # A mean's error is one draw, so it is held to three standard errors of the stock model's.
    assert abs(ours[2] - exact[2]) <= 3 * (theirs[1] - exact[1]).norm() / len(exact[1])


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3_moe"])
def test_float32_weights_under_autocast(kernels, model_type):
    assert_autocast_holds(kernels, tiny(model_type).float())


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(kernels, reentrant):
    def checkpoint(model):
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        model.model.layers[0].self_attn.config = Counting(model.config)

    class Counting:
        def __init__(self, config):
            self.config = config

        @property
        def _attn_implementation(self):
            attentions.append(1)
            return self.config._attn_implementation

    attentions = []
    assert_patch_holds(kernels, tiny("llama"), checkpoint)
    assert len(attentions) == 3  # for the logits, and twice in training


def test_compiled(kernels):
    torch.compiler.reset()
    compile_it = functools.partial(torch.compile, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_patch_holds(kernels, tiny("qwen3_moe"), compile_it)


def test_the_check_sees_one_wrong_norm(kernels):
    stock, batch = tiny("qwen3"), padded_batch()
    ours = kernels.models.patch(copy.deepcopy(stock))
    ours.model.layers[1].self_attn.k_norm.variance_epsilon = 0.1
    with pytest.raises(AssertionError):
        assert_as_near(*(results_of(model, batch) for model in (ours, stock, copy.deepcopy(stock).float())))
