"""Pairs `linear_gelu` with its backward pass. Where a linear layer follows, `gelu_mlp` saves a pass over memory."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .. import linear_gelu as linear_gelu_forward
from .. import matmul_nn_bf16, matmul_tn_bf16


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.gelu(F.linear(x, weight, bias))`, with gradients.

    x is [..., K], weight [N, K], bias [N] and the result [..., N], all bfloat16.
    """
    return _LinearGelu.apply(x, weight, bias)


class _LinearGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        out, pre = linear_gelu_forward(x, weight, bias)
        ctx.save_for_backward(x, weight, pre)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, pre = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        d_pre = torch.ops.aten.gelu_backward(d_out, pre).contiguous()
        d_rows = d_pre.view(-1, len(weight))
        return (
            matmul_nn_bf16(d_pre, weight) if needs_x else None,
            matmul_tn_bf16(d_rows, x.reshape(-1, x.shape[-1])) if needs_weight else None,
            d_rows.sum(0) if needs_bias else None,
        )
