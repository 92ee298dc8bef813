"""A decoder layer's `forward`, and the final norm's.

Each layer reads only its own parameters, and takes and gives what the stock one does. So hooks on it, checkpointing and
FSDP work as before.
"""

from typing import Any

import torch
from torch import Tensor

from .architectures import FINAL_NORM, WIDE
from .refusals import UnservedError, require_bfloat16, require_unchanged


def layer_forward(
    self: Any,
    hidden_states: Tensor,
    attention_mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    cache: Any = None,
    use_cache: bool | None = False,
    position_embeddings: Any = None,
    past_key_values: Any = None,  # the older name of `cache`
    **kwargs: Any,
) -> Tensor:
    attention, norm, mlp = self.self_attn, self.post_attention_layernorm, self.mlp
    require_unchanged(self, self._fused_parts, "a layer's ")
    require_bfloat16(attention.o_proj.weight)
    x, q, k, v = _before_attention(self, hidden_states, *position_embeddings)

    kwargs = {"position_ids": position_ids, "use_cache": use_cache, **kwargs}
    if past_key_values is not None:
        k, v = past_key_values.update(k, v, attention.layer_idx)
    elif cache is not None:
        k, v = cache.update(k, v, attention.layer_idx, kwargs=kwargs)
    attended = _attend(self, q, k, v, attention_mask, kwargs).reshape(*x.shape[:-1], -1).contiguous()

    given = attended, attention.o_proj.weight, x, _like(x, norm.weight)
    if "experts" in mlp._modules:
        x, normed = _chain(self, "pre_experts", x)(*given, norm.variance_epsilon)
        return x + _experts(self._kernels, mlp, normed)
    weights = mlp.gate_proj.weight, mlp.up_proj.weight, mlp.down_proj.weight
    return _chain(self, "post_attention", x)(*given, *weights, norm.variance_epsilon)


def norm_forward(self: Any, hidden_states: Tensor) -> Tensor:
    x, weight = hidden_states, self.weight
    normed = _chain(self, FINAL_NORM, x)(x, _like(x, weight), self.variance_epsilon)
    return normed.to(torch.promote_types(x.dtype, weight.dtype))


def _before_attention(layer: Any, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    """Gives the residual, and Q, K and V by head."""
    attention, norm, architecture = layer.self_attn, layer.input_layernorm, layer._architecture
    (batch, length, _), head = x.shape, attention.head_dim
    cos, sin = [each.expand(1 if each.shape[0] == 1 else batch, length, head).reshape(-1, head) for each in (cos, sin)]
    projections = attention.q_proj, attention.k_proj, attention.v_proj
    further = [each.bias for each in projections] if architecture.qkv == "bias" else []
    if architecture.qkv == "norm":
        norms = attention.q_norm, attention.k_norm
        further = [each.weight for each in norms] + [each.variance_epsilon for each in norms]
    weights, chain = [each.weight for each in projections], _chain(layer, architecture.pre_attention(head), x)
    x, *qkv = chain(x, _like(x, norm.weight), norm.variance_epsilon, *weights, cos, sin, cos.shape[0], *further)
    return x, *[each.view(batch, length, -1, head).transpose(1, 2) for each in qkv]


def _attend(layer: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, kwargs: dict[str, Any]) -> Tensor:
    attention, modeling, window = layer.self_attn, layer._modeling, layer._architecture.window
    if window:
        kwargs = {"sliding_window": (attention.config if window == "config" else attention).sliding_window, **kwargs}
    name, dropout = attention.config._attn_implementation, attention.attention_dropout if attention.training else 0.0
    attend = modeling.ALL_ATTENTION_FUNCTIONS.get_interface(name, modeling.eager_attention_forward)
    attended, weights = attend(attention, q, k, v, mask, dropout=dropout, scaling=attention.scaling, **kwargs)
    _record(attention, (None, weights))
    return attended


def _experts(kernels: Any, block: Any, normed: Tensor) -> Tensor:
    router, experts, rows = block.gate, block.experts, normed.flatten(0, -2)
    logits = kernels.projection(rows, router.weight)
    shares, chosen = logits.softmax(-1, dtype=torch.float32).topk(router.top_k)
    if router.norm_topk_prob:
        shares = shares / shares.sum(-1, keepdim=True)
    _record(router, (logits, shares, chosen))
    return kernels.training.expert_mlp(rows, experts.gate_up_proj, experts.down_proj, shares, chosen).view_as(normed)


def _record(module: Any, outputs: tuple[Tensor | None, ...]) -> None:
    """Its only hooks are those by which `transformers` collects attention weights and router logits."""
    for hook in module._forward_hooks.values():
        hook(module, (), outputs)


def _chain(module: Any, name: str, x: Tensor) -> Any:
    name += WIDE if x.dtype == torch.float32 else ""
    if not hasattr(module._kernels, name):
        raise UnservedError(f"its hidden states are {x.dtype}, and the wheel has no `{name}`", "Build it with that.")
    return getattr(module._kernels, name)


def _like(x: Tensor, weight: Tensor) -> Tensor:
    return weight if weight.dtype == x.dtype else weight.to(x.dtype)
