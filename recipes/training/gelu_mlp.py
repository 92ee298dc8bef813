"""Pairs `linear_gelu` and the layer after it with `gelu_backward`, which applies GELU's derivative in its epilogue."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .. import gelu_backward, linear, linear_gelu, matmul_nn_bf16, matmul_tn_bf16


def gelu_mlp(x: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor) -> Tensor:
    """`F.linear(F.gelu(F.linear(x, up, up_bias)), down, down_bias)`, with gradients.

    x is [..., K], up [H, K], up_bias [H], down [N, H], down_bias [N] and the result [..., N], all bfloat16.
    """
    return _GeluMlp.apply(x, up, up_bias, down, down_bias)


class _GeluMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor) -> Tensor:
        hidden, pre = linear_gelu(x, up, up_bias)
        ctx.save_for_backward(x, up, down, hidden, pre)
        return linear(hidden, down, down_bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, up, down, hidden, pre = ctx.saved_tensors
        needs_x, needs_up, needs_up_bias, needs_down, needs_down_bias = ctx.needs_input_grad
        d_out = _rows(d_out.contiguous())  # the gradient of a sum is one expanded number
        d_pre, bias_parts = gelu_backward(d_out, down, _rows(pre))
        return (
            matmul_nn_bf16(d_pre, up).view(x.shape) if needs_x else None,
            matmul_tn_bf16(d_pre, _rows(x)) if needs_up else None,
            bias_parts.sum(0).to(up.dtype) if needs_up_bias else None,
            matmul_tn_bf16(d_out, _rows(hidden)) if needs_down else None,
            d_out.sum(0) if needs_down_bias else None,
        )


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, tensor.shape[-1])
