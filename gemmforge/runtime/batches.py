"""A batched call's leading dimensions as one, and which of an operand's matrices each batch takes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .shapes import Argument


class Broadcast(NamedTuple):
    """Batch e takes the matrix `e // outer * period + e // inner % period`."""

    outer: int
    inner: int
    period: int
    kept: tuple[bool, ...]  # for each leading dimension, whether the matrices differ along it


def broadcast_of(tensors: Sequence[tuple[Argument, torch.Tensor]], batches: tuple[int, ...]) -> Broadcast:
    """Of the tensors that make one operand. Where that form cannot say it, outer dimensions count as kept."""
    strides = [expanded(spec, tensor, batches).stride() for spec, tensor in tensors]
    kept = [length == 1 or any(own[dim] for own in strides) for dim, length in enumerate(batches)]
    end = max((dim + 1 for dim, length in enumerate(batches) if kept[dim] and length > 1), default=0)
    start = max((dim + 1 for dim in range(end) if not kept[dim]), default=0)
    outer = max((dim + 1 for dim in range(start) if kept[dim] and batches[dim] > 1), default=0)
    kept[:outer] = [True] * outer
    lengths = (batches[outer:], batches[end:], batches[start:end])
    whole, inner, period = (max(1, math.prod(each)) for each in lengths)
    return Broadcast(whole, inner, period, tuple(kept))


def expanded(spec: Argument, tensor: torch.Tensor, batches: tuple[int, ...]) -> torch.Tensor:
    if not batches:
        return tensor
    leading = tensor.dim() - len(spec.dims) + 1
    return tensor.expand(*batches, *tensor.shape[leading:])
