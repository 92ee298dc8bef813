"""Models with public widths, a few layers and random weights: stock, ours, and Liger's where it is installed."""

import copy
import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedConfig, Qwen3Config

_SHARED = {"num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 8192}
WIDTHS = {
    "llama-8b": (LlamaConfig, 4096, 14336, 32, {"vocab_size": 128256, "rms_norm_eps": 1e-5}),
    "qwen3-1.7b": (Qwen3Config, 2048, 6144, 16, {"vocab_size": 151936, "tie_word_embeddings": True}),
}


def config_of(widths: str, layers: int) -> PreTrainedConfig:
    kind, hidden, intermediate, heads, keys = WIDTHS[widths]
    sizes = {"hidden_size": hidden, "intermediate_size": intermediate, "num_attention_heads": heads}
    return kind(**sizes, **keys, **_SHARED, num_hidden_layers=layers)


def make_models(config: PreTrainedConfig, kernels: ModuleType, device: str) -> dict[str, Any]:
    """They share their parameters."""
    torch.manual_seed(0)
    with torch.device(device):
        stock = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    models = {"stock": stock, "ours": kernels.models.patch(_sharing(stock))}
    if importlib.util.find_spec("liger_kernel") and device == "cuda":
        models["Liger"] = _with_liger(_sharing(stock))
    return models


def _sharing(model: Any) -> Any:
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def _with_liger(model: Any) -> Any:
    """Liger also patches the architecture's module, which the other models use. So that lasts only for each call."""
    apply = getattr(
        importlib.import_module("liger_kernel.transformers"), f"apply_liger_kernel_to_{model.config.model_type}"
    )
    modeling = importlib.import_module(type(model).__module__)
    with mock.patch.dict(vars(modeling)):
        apply(model=model)
        rope = modeling.apply_rotary_pos_emb

    @contextmanager
    def its_rope() -> Iterator[None]:
        with mock.patch.object(modeling, "apply_rotary_pos_emb", rope):
            yield

    model.base_model.forward = its_rope()(model.base_model.forward)
    return model
