"""What `transformers` offers still works on a patched model, and means the same."""

import copy
import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from tests.support.models import assert_close, assert_generates, padded_batch, tiny


def pair(kernels, *arguments, **keys):
    stock = tiny(*arguments, **keys)
    return kernels.models.patch(copy.deepcopy(stock)), stock


def test_parameters_stay_and_unpatch_restores_every_bit(kernels, capsys):
    model, batch = tiny("llama"), padded_batch()
    parameters, classes, before = dict(model.named_parameters()), [*map(type, model.modules())], model(**batch).logits
    assert kernels.models.patch(kernels.models.patch(model)) is model
    assert "MLPs of 2 layers, and the head with its loss" in capsys.readouterr().err
    assert [(name, id(each)) for name, each in model.named_parameters()] == [(k, id(v)) for k, v in parameters.items()]
    assert inspect.signature(model.forward) == inspect.signature(tiny("llama").forward)
    assert not torch.equal(model(**batch).logits, before)

    assert kernels.models.unpatch(model) is model
    assert [*map(type, model.modules())] == classes and torch.equal(model(**batch).logits, before)


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe"])
def test_it_saves_the_stock_checkpoint_and_survives_pickle(kernels, tmp_path, model_type):
    (ours, stock), batch = pair(kernels, model_type), padded_batch()
    for name, model in {"ours": ours, "stock": stock}.items():
        model.save_pretrained(tmp_path / name)
    for file in (tmp_path / "stock").iterdir():
        assert (tmp_path / "ours" / file.name).read_bytes() == file.read_bytes()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "ours").to(torch.bfloat16)
    for again in kernels.models.patch(loaded), copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert torch.equal(again(**batch).logits, ours(**batch).logits)


def test_no_product_is_left_to_pytorch(kernels):
    ours, _ = pair(kernels, "qwen3_moe")
    with FlopCounterMode(display=False) as counter:
        ours.train()(**padded_batch()).loss.backward()
    counted = {str(operator) for operator, flops in counter.get_flop_counts()["Global"].items() if flops}
    assert "modeller.linear_residual" in counted and counted.isdisjoint({"aten.mm", "aten.addmm"})


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("model_type", ["mistral", "qwen3_moe"])
def test_generate(kernels, model_type, cache):
    assert_generates(kernels, tiny(model_type), cache)


def test_hidden_states_attentions_and_the_routers_loss(kernels):
    ours, stock = pair(kernels, "qwen3_moe", attn_implementation="eager", router_aux_loss_coef=1.0)
    keys = dict.fromkeys(("output_hidden_states", "output_attentions", "output_router_logits"), True)
    found, wanted = (model(**padded_batch(), **keys) for model in (ours, stock))
    assert list(found) == list(wanted)
    for name in "hidden_states", "attentions", "router_logits":
        assert_close(torch.stack(found[name]), torch.stack(wanted[name]))
    assert_close(found.loss, wanted.loss)
    assert len(ours(**padded_batch(), return_dict=False)) == 3


@pytest.mark.parametrize("normalised", [False, True])
def test_two_of_eight_experts(kernels, normalised):
    """Rounding gives a few tokens other experts, so most tokens are compared."""
    keys = {"num_experts_per_tok": 2, "norm_topk_prob": normalised, "moe_intermediate_size": 256}
    tokens = padded_batch(length=60)["input_ids"][:1]
    ours, stock = (model(tokens).logits.float() for model in pair(kernels, "qwen3_moe", **keys))
    assert ((ours - stock).norm(dim=-1) / stock.norm(dim=-1)).quantile(0.8) < 0.03


def test_a_model_on_the_meta_device_can_be_patched(kernels):
    stock, tokens = tiny("llama"), padded_batch()["input_ids"]
    with torch.device("meta"):
        ours = kernels.models.patch(transformers.AutoModelForCausalLM.from_config(stock.config, dtype=torch.bfloat16))
    ours.load_state_dict(stock.state_dict(), assign=True)
    ours.model.rotary_emb = stock.model.rotary_emb
    assert_close(ours(tokens).logits, stock(tokens).logits)


@pytest.mark.parametrize("model_type", ["llama", "mistral", "qwen2", "qwen3", "qwen3_moe"])
def test_attention_gets_the_stock_arguments(kernels, model_type):
    def spy(module, q, k, v, mask, **keys):
        seen.append({name: each for name, each in keys.items() if not torch.is_tensor(each)} | {"names": set(keys)})
        return q.transpose(1, 2), None

    seen = []
    transformers.AttentionInterface.register("spy", spy)
    for model in pair(kernels, model_type, attn_implementation="spy", attention_dropout=0.25):
        model.train()(padded_batch()["input_ids"], further=1)
    assert seen[:2] == seen[2:] and seen[0]["dropout"] == 0.25


@pytest.mark.parametrize("kind", ["", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"])
def test_base_models_and_other_heads(kernels, kind):
    rope = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 512}
    ours, stock = pair(kernels, "llama", f"AutoModel{kind}", rope_parameters=rope, max_position_embeddings=2048)
    embeddings = torch.randn(3, 2, 72).bfloat16().transpose(0, 1)
    assert_close(ours.base_model(inputs_embeds=embeddings)[0], stock.base_model(inputs_embeds=embeddings)[0])
    assert_close(ours(padded_batch()["input_ids"])[0], stock(padded_batch()["input_ids"])[0])


@pytest.mark.parametrize("training", [False, True])
def test_the_losss_arguments(kernels, training):
    ours, stock = (model.train(training) for model in pair(kernels, "qwen2"))
    tokens = padded_batch()["input_ids"]
    shifted = {"shift_labels": tokens[:, :3].contiguous(), "logits_to_keep": 3}
    for keys in {"num_items_in_batch": torch.tensor(7)}, {"ignore_index": 0}, shifted:
        found, wanted = (model(tokens, labels=tokens, **keys) for model in (ours, stock))
        torch.testing.assert_close(found.loss, wanted.loss, rtol=3e-3, atol=0)
        assert (found.logits is None) == training
    assert ours(tokens, labels=tokens + 1000).loss.isnan()

    for model in ours, stock:
        model.loss_function = lambda logits, labels, vocab_size: logits.float().square().mean()
    found, wanted = (model(tokens, labels=tokens) for model in (ours, stock))
    assert_close(found.loss, wanted.loss)
    assert_close(found.logits, wanted.logits)


def test_gradients_flow_through_both_logits_and_loss_in_eval_mode(kernels):
    models = pair(kernels, "llama")
    for model in models:
        output = model(**padded_batch())
        (output.loss + output.logits[0].float().square().mean()).backward()
    assert_close(*(model.lm_head.weight.grad for model in models))


def test_trainer_with_accumulation_and_mixed_precision(kernels, tmp_path):
    batch, logs = padded_batch(), []
    rows = [{name: each[at] for name, each in batch.items()} for at in (0, 1)]
    keys = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "max_steps": 3, "learning_rate": 1e-3}
    arguments = transformers.TrainingArguments(tmp_path, **keys, bf16=True, use_cpu=True, save_strategy="no")
    ours, stock = (model.float() for model in pair(kernels, "llama"))
    for model in ours, stock:
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        logs.append([trainer.train().training_loss, trainer.evaluate(rows)["eval_loss"]])
    assert logs[0] == pytest.approx(logs[1], rel=0.01)
    assert_close(kernels.models.unpatch(ours)(**batch).loss, stock(**batch).loss)


def test_a_hook_on_a_whole_layer_acts(kernels):
    models = pair(kernels, "llama")
    for model in models:
        model.model.layers[0].register_forward_hook(lambda layer, given, hidden: hidden.flip(-1))
    assert_close(*(model(padded_batch()["input_ids"]).logits for model in models))


def test_the_readme(kernels, monkeypatch):
    monkeypatch.setitem(sys.modules, "gemmforge_catalogue", kernels)
    source = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL)[0]
    exec(source, {"model": (model := tiny("qwen3"))})
    assert model.train()(**padded_batch()).logits is None


def test_the_wheel_imports_transformers_only_to_patch(kernels):
    script = "import sys, modeller; assert 'transformers' not in sys.modules; print(modeller.models.TESTED_WITH)"
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(kernels.__file__).parents[1], capture_output=True)
    assert done.stdout.startswith(b"transformers 5.17 to "), done.stderr
