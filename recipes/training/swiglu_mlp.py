"""Pairs `swiglu` and the down projection with `swiglu_backward`, which makes both gate gradients in its epilogue."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .. import matmul_nn_bf16, matmul_nt_bf16, matmul_tn_bf16, swiglu, swiglu_backward, swiglu_train


def swiglu_mlp(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    """Llama's MLP, with gradients. gate_up is `cat([gate_weight, up_weight])`.

    x is [..., K], gate_up [2*H, K], down [N, H] and the result [..., N], all bfloat16.
    """
    if torch.is_grad_enabled() and (x.requires_grad or gate_up.requires_grad or down.requires_grad):
        return _SwigluMlp.apply(x, gate_up, down)
    return matmul_nt_bf16(swiglu(x, gate_up), down)


class _SwigluMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        hidden, saved = swiglu_train(x, gate_up)
        ctx.save_for_backward(x, gate_up, down, hidden, saved)
        return matmul_nt_bf16(hidden, down)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, gate_up, down, hidden, saved = ctx.saved_tensors
        needs_x, needs_gate_up, needs_down = ctx.needs_input_grad
        d_out = d_out.contiguous()  # the gradient of a sum is one expanded number
        d_saved = swiglu_backward(d_out, down, saved)
        return (
            matmul_nn_bf16(d_saved, gate_up) if needs_x else None,
            matmul_tn_bf16(_rows(d_saved), _rows(x)) if needs_gate_up else None,
            matmul_tn_bf16(_rows(d_out), _rows(hidden)) if needs_down else None,
        )


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, tensor.shape[-1])
