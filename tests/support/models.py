"""Tiny random models of each architecture, and a check of a patched one against float32."""

import copy
import functools

import torch
import transformers

from gemmforge.package.models import for_models

VOCABULARY = 136
OWN_KEYS = {
    "llama": {"tie_word_embeddings": True},
    "mistral": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen3": {},
    # Every expert is chosen, or rounding would pick others for some tokens than float32 does.
    "qwen3_moe": {"num_experts": 8, "num_experts_per_tok": 8, "moe_intermediate_size": 32, "mlp_only_layers": [0]},
}


@functools.cache
def model_sources():
    return for_models()[0]


def tiny(model_type, kind="AutoModelForCausalLM", device="cpu", **keys):
    """In bfloat16. Its norms and biases are random too, so that leaving one out would show."""
    sizes = {"hidden_size": 72, "intermediate_size": 104, "num_attention_heads": 2, "num_key_value_heads": 1}
    sizes |= {"head_dim": 64, "num_hidden_layers": 2, "vocab_size": VOCABULARY, "pad_token_id": 0}
    keys = sizes | {"initializer_range": 0.1, "rms_norm_eps": 1e-3} | OWN_KEYS.get(model_type, {}) | keys
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(transformers.AutoConfig.for_model(model_type, **keys))
    with torch.no_grad():
        for weight in (each for each in model.parameters() if each.dim() == 1):
            weight.add_(torch.randn_like(weight) / 4)
    return model.to(device, torch.bfloat16).eval()


def padded_batch(device="cpu", length=12):
    tokens = torch.randint(1, VOCABULARY, (2, length), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(tokens)
    mask[1, :3] = 0
    batch = {"input_ids": tokens * mask, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
    labels = tokens.masked_fill(mask.roll(1, 1) == 0, -100)  # no padding predicts a token
    return {name: each.to(device) for name, each in (batch | {"labels": labels}).items()}


def results_of(model, batch, run=None):
    """The logits, and the loss and gradients of training."""
    run = model if run is None else run
    with torch.no_grad():
        logits = model.eval()(**batch, use_cache=False).logits[batch["attention_mask"].bool()]
    model.train()
    loss = run(**batch, use_cache=False).loss
    loss.backward()
    gradients = {name: each.grad for name, each in model.named_parameters() if each.requires_grad}
    model.eval().zero_grad()
    return {"logits": logits, "loss": loss.detach(), **gradients}


def assert_as_near(ours, stock, exact):
    """Our error is within 1.5 times the stock bf16 model's, or for a few elements, times the mean of all of those."""
    assert ours.keys() == exact.keys()

    def error(found, name):
        return ((found[name].float() - exact[name]).norm() / exact[name].norm()).item()

    usual = sum(error(stock, name) for name in exact) / len(exact)
    for name in exact:
        assert ours[name].dtype == stock[name].dtype, name
        most = 1.5 * max(error(stock, name), usual * (1 < exact[name].numel() <= 128), 1e-3)
        assert error(ours, name) <= most, (name, error(ours, name), error(stock, name))


def assert_patch_holds(kernels, stock, prepare=lambda model: None, batch=None):
    """`prepare` may change the patched model, or give something to call in its place."""
    batch = batch or padded_batch(stock.device)
    ours = kernels.models.patch(copy.deepcopy(stock))
    exact = results_of(copy.deepcopy(stock).float(), batch)
    assert_as_near(results_of(ours, batch, prepare(ours)), results_of(stock, batch), exact)


def assert_autocast_holds(kernels, stock):
    """Of a float32 model, whose residual stream has to stay so."""
    batch, ours = padded_batch(stock.device), kernels.models.patch(copy.deepcopy(stock))
    exact, autocast = results_of(stock, batch), torch.autocast(stock.device.type, torch.bfloat16)
    for model in ours, stock:
        model.forward = autocast(model.forward)
    assert_as_near(results_of(ours, batch), results_of(stock, batch), exact)
    assert {each.dtype for each in ours(**batch, output_hidden_states=True).hidden_states} == {torch.float32}


def assert_generates(kernels, stock, cache, **keys):
    """Each step's logits are those that the stock model gives for the same text."""
    batch, ours = padded_batch(stock.device), kernels.models.patch(copy.deepcopy(stock))
    tokens, mask = batch["input_ids"], batch["attention_mask"]
    keys |= {"min_new_tokens": 4, "max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    found = ours.generate(tokens, attention_mask=mask, cache_implementation=cache, **keys)
    mask = torch.nn.functional.pad(mask, (0, 4), value=1)
    with torch.no_grad():
        wanted = stock(found.sequences, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits
    assert_close(torch.stack(found.logits, 1), wanted[:, -5:-1])


def assert_close(ours, stock):
    """Two bf16 models' results, which each lie about 1% from float32's."""
    assert ours.shape == stock.shape
    assert (ours.float() - stock.float()).norm() <= 0.03 * stock.float().norm()
