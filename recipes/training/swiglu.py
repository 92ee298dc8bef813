"""Pairs `swiglu` with its backward pass. Where the down projection follows, `swiglu_mlp` fuses more of it."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .. import matmul_nn_bf16, matmul_tn_bf16, swiglu_train
from .. import swiglu as swiglu_inference


def swiglu(x: Tensor, gate_up: Tensor) -> Tensor:
    """`F.silu(gate) * up` of the two halves of `F.linear(x, gate_up)`, with gradients.

    x is [..., K], gate_up [2*H, K] and the result [..., H], all bfloat16.
    """
    if torch.is_grad_enabled() and (x.requires_grad or gate_up.requires_grad):
        return _Swiglu.apply(x, gate_up)
    return swiglu_inference(x, gate_up)


class _Swiglu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gate_up: Tensor) -> Tensor:
        out, saved = swiglu_train(x, gate_up)
        ctx.save_for_backward(x, gate_up, saved)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, gate_up, saved = ctx.saved_tensors
        needs_x, needs_gate_up = ctx.needs_input_grad
        gate, up = saved.chunk(2, -1)
        d_gate = torch.ops.aten.silu_backward(d_out * up, gate)
        d_saved = torch.cat([d_gate, d_out * torch.nn.functional.silu(gate)], -1).contiguous()
        return (
            matmul_nn_bf16(d_saved, gate_up) if needs_x else None,
            matmul_tn_bf16(d_saved.view(-1, len(gate_up)), x.reshape(-1, x.shape[-1])) if needs_gate_up else None,
        )
