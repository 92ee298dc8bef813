"""Puts a wheel's kernels into `transformers`' own Llama. This file is all that a model needs."""

from types import ModuleType

import torch
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import LlamaForCausalLM, LlamaMLP


class FusedMLP(nn.Module):
    """LlamaMLP in two kernels, with the gate and up weights in one parameter."""

    def __init__(self, stock: LlamaMLP, kernels: ModuleType) -> None:
        super().__init__()
        if stock.config.hidden_act != "silu" or stock.config.mlp_bias:
            raise ValueError("swiglu_mlp serves an MLP with SiLU and no bias")
        self.gate_up = nn.Parameter(torch.cat([stock.gate_proj.weight, stock.up_proj.weight]).detach())
        self.down = stock.down_proj.weight
        self.swiglu_mlp = kernels.training.swiglu_mlp

    def forward(self, x: Tensor) -> Tensor:
        return self.swiglu_mlp(x, self.gate_up, self.down)


def fuse(model: LlamaForCausalLM, kernels: ModuleType) -> LlamaForCausalLM:
    """Changes the model in place. Load its weights first."""
    for layer in model.model.layers:
        layer.mlp = FusedMLP(layer.mlp, kernels)
    return model
