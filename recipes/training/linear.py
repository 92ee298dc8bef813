"""Pairs `linear` with the two products of its backward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .. import linear as linear_forward
from .. import matmul_nn_bf16, matmul_tn_bf16


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear`, with gradients. x is [..., K], weight [N, K], bias [N] and the result [..., N], all bfloat16."""
    return _Linear.apply(x, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return linear_forward(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        d_out = d_out.contiguous()  # the gradient of a sum is one expanded number
        d_rows = d_out.view(-1, len(weight))
        return (
            matmul_nn_bf16(d_out, weight) if needs_x else None,
            matmul_tn_bf16(d_rows, x.reshape(-1, x.shape[-1])) if needs_weight else None,
            d_rows.sum(0) if needs_bias else None,
        )
