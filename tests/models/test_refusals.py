"""What the kernels would bypass is refused, before `patch` changes anything or at the next call."""

import functools

import peft
import pytest
import torch
import transformers
from click.testing import CliRunner
from transformers.models.llama import modeling_llama

from gemmforge.cli import main
from gemmforge.recipe.load import find_recipe_files, load_file
from tests.support.models import assert_patch_holds, padded_batch, tiny
from tests.support.oracle_device import wheel_on_oracles


def last(model):
    return model.model.layers[-1]


CHANGES = {
    "self_attn.q_proj is a peft": lambda model: peft.get_peft_model(model, peft.LoraConfig()),
    "mlp has a hook": lambda model: last(model).mlp.register_forward_hook(lambda *_: None),
    "act_fn has a hook": lambda model: last(model).mlp.act_fn.register_full_backward_hook(lambda *_: None),
    "lm_head has a hook": lambda model: model.lm_head.register_forward_pre_hook(lambda *_: None),
    "self_attn has a `forward`": lambda model: setattr(last(model).self_attn, "forward", print),
    "ParametrizedLinear": lambda model: torch.nn.utils.parametrizations.weight_norm(last(model).mlp.up_proj),
    "o_proj has a bias": lambda model: setattr(last(model).self_attn.o_proj, "bias", model.model.norm.weight),
    "Identity": lambda model: setattr(last(model), "input_layernorm", torch.nn.Identity()),
    "ReLU": lambda model: setattr(last(model).mlp, "act_fn", torch.nn.ReLU()),
    "float16": lambda model: model.half(),
}


def assert_refused(kernels, model, message):
    classes = [*map(type, model.modules())]
    with pytest.raises(ValueError, match=message):
        kernels.models.patch(model)
    assert [*map(type, model.modules())] == classes


@pytest.mark.parametrize("message", CHANGES)
def test_a_change_is_refused_before_the_patch_and_after_it(kernels, message):
    CHANGES[message](model := tiny("llama"))
    assert_refused(kernels, model, message)

    CHANGES[message](model := kernels.models.patch(tiny("llama")))
    with pytest.raises(ValueError, match=message):
        model(**padded_batch())


@pytest.mark.parametrize(
    ("model_type", "keys", "message"),
    [
        ("llama", {"mlp_bias": True}, "gate_proj has a bias"),
        ("qwen3", {"attention_bias": True}, "q_proj has a bias"),
        ("llama", {"head_dim": 32}, "lacks pre_attention_32, for heads of size 32"),
        ("qwen3_moe", {"hidden_act": "gelu", "mlp_only_layers": []}, "not that of the wheel's moe_up_weighted"),
        ("gemma", {}, "its type is gemma"),
    ],
)
def test_a_setting_is_refused(kernels, model_type, keys, message):
    assert_refused(kernels, tiny(model_type, **keys), message)


def test_other_code_in_the_model_is_refused(kernels, monkeypatch):
    class Mine(transformers.LlamaForCausalLM):
        pass

    assert_refused(kernels, Mine(tiny("llama").config), "Mine, and not transformers' own")
    assert_refused(kernels, peft.get_peft_model(tiny("llama"), peft.LoraConfig()), "Merge any adapters")
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert_refused(kernels, tiny("llama"), "for all modules")
    stock = modeling_llama.LlamaMLP.forward
    monkeypatch.setattr(modeling_llama.LlamaMLP, "forward", functools.wraps(stock)(lambda self, x: 2 * stock(self, x)))
    assert_refused(kernels, tiny("llama"), "replaced transformers' LlamaMLP.forward")


def test_a_replaced_class_is_refused(kernels, monkeypatch):
    class Doubled(modeling_llama.LlamaMLP):
        def forward(self, x):
            return 2 * super().forward(x)

    monkeypatch.setattr(modeling_llama, "LlamaMLP", Doubled)
    assert_refused(kernels, tiny("llama"), "Doubled.forward")


def test_float32_needs_autocast_to_bfloat16(kernels, capsys):
    model = kernels.models.patch(tiny("llama").float())
    assert "under bfloat16 autocast" in capsys.readouterr().err
    for enabled, dtype in (False, "float32"), (True, "float16"):
        with torch.autocast("cpu", torch.float16, enabled), pytest.raises(ValueError, match=f"in torch.{dtype}"):
            model(**padded_batch())


def test_untested_versions(kernels, monkeypatch):
    model = tiny("llama")
    monkeypatch.setattr("transformers.__version__", "4.57.1")
    assert_refused(kernels, model, "tested with transformers 5.17")
    monkeypatch.setattr("transformers.__version__", "5.999.0.dev0")
    with pytest.warns(UserWarning, match="not 5.999.0.dev0"):
        kernels.models.patch(model)


def test_a_project_with_another_activation_serves_that_and_no_other(tmp_path):
    assert CliRunner().invoke(main, ["new", str(tmp_path / "mine"), "--models"]).exit_code == 0
    recipes = tmp_path / "mine" / "recipes"
    gated = recipes / "swiglu_parts.yaml"
    gated.write_text(gated.read_text().replace("silu(gate)", "gelu_tanh(gate)"))
    sources = [each for file in find_recipe_files([recipes]) for each in load_file(file)]
    kernels = wheel_on_oracles("geglu_modeller", sources, tmp_path)

    assert_patch_holds(kernels, tiny("llama", hidden_act="gelu_pytorch_tanh"))
    for other in "silu", "gelu":
        assert_refused(kernels, tiny("llama", hidden_act=other), "not that of the wheel's swiglu_parts")
