"""A `transformers` decoder layer is four calls and PyTorch's attention, on its weights as they are."""

import copy

import pytest
import torch
from torch.nn import functional as F

from tests.support.machines import everywhere

transformers = pytest.importorskip("transformers")

BATCH, TOKENS, HEADS, KV_HEADS = 2, 9, 2, 1


def make_model(kind, head, device):
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "intermediate_size": 136, "vocab_size": 8, "num_hidden_layers": 1, "head_dim": head}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
    config = getattr(transformers, f"{kind}Config")(**sizes, **heads, initializer_range=0.1)
    model = getattr(transformers, f"{kind}Model")(config)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    return model.to(device, torch.bfloat16).eval()


def our_model(machine, model, x):
    """Gives the final norm's result, and the keys and values."""
    (layer,), config = model.layers, model.config
    attention, mlp, head, eps = layer.self_attn, layer.mlp, config.head_dim, config.rms_norm_eps
    position = torch.arange(TOKENS, device=x.device).repeat(BATCH, 1)
    cos, sin = (table[0] for table in model.rotary_emb(x.float(), position[:1]))
    slot = torch.randperm(40, device=x.device)[: BATCH * TOKENS].view(BATCH, TOKENS)
    k_cache, v_cache = (x.new_zeros(40, KV_HEADS * head) for _ in range(2))
    norms = (attention.q_norm.weight, attention.k_norm.weight, eps) if hasattr(attention, "q_norm") else ()
    qkv, residual_norm = machine.kernel(f"qkv{'_norm' * bool(norms)}_{head}"), machine.kernel("residual_norm")

    # In a model, the layer before gives these two.
    scaled, rstd = x * layer.input_layernorm.weight, (x.float().square().mean(-1) + eps).rsqrt()
    weights = (attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight)
    q, _, _ = qkv(scaled, *weights, rstd, position, slot, cos, sin, *norms, out=(None, k_cache, v_cache))
    q, k, v = (each.unflatten(-1, (-1, head)).transpose(1, 2) for each in (q, k_cache[slot], v_cache[slot]))
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2).flatten(2)
    x, scaled, rstd = residual_norm(mixed, attention.o_proj.weight, x, layer.post_attention_layernorm.weight, eps)
    hidden = machine.kernel("swiglu_parts")(scaled, mlp.gate_proj.weight, mlp.up_proj.weight, rstd)
    x, scaled, rstd = residual_norm(hidden, mlp.down_proj.weight, x, model.norm.weight, eps)
    return scaled * rstd[..., None], k, v


def stock_model(model, x):
    result = model(inputs_embeds=x, use_cache=True)
    cache = result.past_key_values.layers[0]
    return result.last_hidden_state, cache.keys, cache.values


@everywhere
@pytest.mark.parametrize(("kind", "head"), [("Llama", 64), ("Llama", 128), ("Qwen3", 64), ("Qwen3", 128)])
@torch.no_grad()
def test_it_is_as_near_float32_as_the_stock_layer(machine, kind, head):
    model = make_model(kind, head, machine.device)
    x = machine.tensor(torch.randn(BATCH, TOKENS, model.config.hidden_size))
    exact = stock_model(copy.deepcopy(model).float(), x.float())
    for ours, stock, right in zip(our_model(machine, model, x), stock_model(model, x), exact, strict=True):
        error, allowed = ((each.float() - right).norm() / right.norm() for each in (ours, stock))
        assert error <= 1.25 * allowed < 0.03
