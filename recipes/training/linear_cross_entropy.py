"""A language model's head and loss, a chunk of rows at a time, so that the logits never exist whole.

It is paired by hand. A chain would keep all logits, or multiply four times. Here a sum or mean makes its gradients in
the forward pass, while each chunk's logits are at hand, which takes three products and no pass over the logits.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from .. import (
    cross_entropy,
    cross_entropy_again,
    cross_entropy_train,
    matmul_nn_bf16,
    matmul_tn_bf16,
    scale_rows,
    weight_grad_bf16,
)

_CHUNK_LOGITS = 2**29  # 1 GiB
_LEAST_ROWS = 2048  # with fewer, adding to the weight's gradient would take longer than the product
_MOST_TOTAL = 2.0**72  # leaves room in the range of float32 for products with it, and with its inverse
_ALIGN = 8  # columns in 16 bytes


def linear_cross_entropy(
    x: Tensor, weight: Tensor, target: Tensor, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`F.cross_entropy(F.linear(x, weight).float(), target)` over the last dimension, with gradients.

    x is [..., K] and weight [V, K], both bfloat16; target is [...], of integers. The result is float32, and is shaped
    like target if reduction is "none". Any other target outside the vocabulary than ignore_index gives NaN.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'linear_cross_entropy: reduction must be "mean", "sum" or "none", got {reduction!r}')
    if target.shape != x.shape[:-1] or target.is_floating_point():
        found = f"{target.dtype} {list(target.shape)}"
        raise ValueError(f"linear_cross_entropy: target must hold an integer for each row of x, got {found}")
    if torch.is_autocast_enabled(x.device.type):
        x, weight = x.bfloat16(), weight.bfloat16()
    if type(x).__name__ == "DTensor":
        return _on_shards(x, weight, target, ignore_index, reduction)

    rows, labels = x.unsqueeze(0).flatten(0, -2), target.flatten().long()
    counted = labels != ignore_index
    shares = torch.where(
        (labels < 0) | (labels >= weight.shape[0]), torch.nan, torch.ones_like(labels, dtype=torch.float32)
    )
    shares = torch.where(counted, shares / counted.sum() if reduction == "mean" else shares, 0.0)
    labels = torch.where(counted, labels, -1)
    needs = [torch.is_grad_enabled() and each.requires_grad for each in (x, weight)]
    if reduction == "none":
        return _Losses.apply(rows, weight, labels, shares).view(target.shape)
    if any(needs):
        total = _Total.apply(rows, weight, labels, shares, *needs)
    else:
        total = (cross_entropy(rows, weight, labels)[0] * shares).sum()
    return total + torch.where(counted.any(), 0.0, torch.nan) if reduction == "mean" else total


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, labels: Tensor, shares: Tensor, for_x: bool, for_weight: bool
    ) -> Tensor:
        losses, *gradients = _losses_and_gradients(x, weight, labels, shares, for_x, for_weight)
        ctx.save_for_backward(*gradients)
        return (losses * shares).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        scaled = [None if each is None else _scaled(each, d_total.repeat(each.shape[0])) for each in ctx.saved_tensors]
        return (*scaled, None, None, None, None)


class _Losses(torch.autograd.Function):
    """Each row's gradient is known only in the backward pass, which therefore makes the logits again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, labels, shares)
        return cross_entropy(x, weight, labels)[0] * shares

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_losses: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, labels, shares = ctx.saved_tensors
        d_losses = torch.where(shares == 0, 0.0, d_losses * shares)
        _, d_x, d_weight = _losses_and_gradients(x, weight, labels, d_losses, *ctx.needs_input_grad[:2])
        return d_x, d_weight, None, None


def _losses_and_gradients(
    x: Tensor, weight: Tensor, labels: Tensor, d_losses: Tensor, for_x: bool, for_weight: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    count, vocabulary = x.shape[0], weight.shape[0]
    if vocabulary % _ALIGN:  # or every kernel would copy the logits
        weight = F.pad(weight, (0, 0, 0, -vocabulary % _ALIGN))
    chunks = 1  # found by comparisons, so that one compiled graph serves a range of sizes
    while count > chunks * _LEAST_ROWS and count * vocabulary > chunks * _CHUNK_LOGITS:
        chunks += 1
    step = (count + 128 * chunks - 1) // (128 * chunks) * 128
    losses, d_x, d_weight = [], [], None
    for chunk in range(chunks):
        own = slice(chunk * step, (chunk + 1) * step) if chunk + 1 < chunks else slice(chunk * step, None)
        loss, d_logits, total = _softmax_less_target(x[own], weight, labels[own], vocabulary)
        losses.append(loss)
        # Each row's factor goes into the other operand, or the result, which are far smaller than the logits.
        factor = d_losses[own] / total
        if for_x:
            d_x.append(_scaled(matmul_nn_bf16(d_logits, weight), factor))
        if for_weight and d_weight is None:
            d_weight = matmul_tn_bf16(d_logits, _scaled(x[own], factor))
        elif for_weight:
            weight_grad_bf16(d_logits, _scaled(x[own], factor), d_weight, out=d_weight)
        del d_logits
    return torch.cat(losses), torch.cat(d_x) if for_x else None, None if d_weight is None else d_weight[:vocabulary]


def _softmax_less_target(x: Tensor, weight: Tensor, labels: Tensor, vocabulary: int) -> tuple[Tensor, Tensor, Tensor]:
    """The losses, and the logits' gradient as a numerator and each row's denominator."""
    # The largest logit is not known in time. The target's is, and is no larger, so no exponential that matters is lost.
    places = labels.clamp(0, vocabulary - 1)
    picked = (x.float() * weight[places]).sum(1)
    scaled, total = cross_entropy_train(x, weight, picked, vocabulary)
    # Rows that overflow are multiplied twice more: for their largest logit, and with that as their shift.
    # There is seldom one, and the host need not know.
    fits = total < _MOST_TOTAL
    rows, count = fits.argsort(stable=True), (~fits).sum(0, keepdim=True, dtype=torch.int32)
    shift = picked.clone()
    for _ in range(2):
        routing = {"offsets": count, "gather": rows, "scatter": rows}
        cross_entropy_again(x, weight.unsqueeze(0), shift[rows], vocabulary, **routing, out=(scaled, total, shift))
    scaled.scatter_(1, places.unsqueeze(1), ((picked - shift).exp() - total).to(scaled.dtype).unsqueeze(1))
    return torch.where(labels < 0, 0.0, total.log() + (shift - picked)).clamp_min(0), scaled, total


def _scaled(x: Tensor, factor: Tensor) -> Tensor:
    """PyTorch takes twice as long where the dtypes differ."""
    return scale_rows(x.new_empty(x.shape[0], 0), x.new_empty(x.shape[1], 0), x, factor)


def _on_shards(x: Any, weight: Any, target: Any, ignore_index: int, reduction: str) -> Tensor:
    """Each rank takes its own rows, and the whole weight."""
    from torch.distributed.tensor import DTensor, Partial, Replicate

    if not (isinstance(weight, DTensor) and isinstance(target, DTensor)):
        raise TypeError("linear_cross_entropy: x is a DTensor, so weight and target must be too")
    mesh, whole = x.device_mesh, [Replicate()] * x.device_mesh.ndim
    rows = [each if each.is_shard() and each.dim < x.dim() - 1 else Replicate() for each in x.placements]
    sums = [Partial() if each.is_shard() else each for each in rows]
    local = linear_cross_entropy(
        x.redistribute(mesh, rows).to_local(),
        weight.redistribute(mesh, whole).to_local(grad_placements=sums),
        target.redistribute(mesh, rows).to_local(),
        ignore_index,
        "none" if reduction == "none" else "sum",
    )
    if reduction == "none":
        return DTensor.from_local(local, mesh, rows, shape=target.shape, stride=target.contiguous().stride())
    total = DTensor.from_local(local, mesh, sums).redistribute(mesh, whole)
    return total if reduction == "sum" else total / (target != ignore_index).sum()
