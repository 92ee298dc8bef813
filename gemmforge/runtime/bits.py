"""Tensors as their bits."""

import torch
from torch._subclasses.fake_tensor import is_fake

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """A view as integers. torch copies those exactly on every device and version, unlike some 8-bit floats."""
    return tensor.view(_INTEGERS[tensor.element_size()])


def copy_bits(destination: torch.Tensor, source: torch.Tensor) -> None:
    """A negated view has no bits of its own, so it takes the values."""
    if destination.is_neg():
        destination.copy_(source)
    else:
        bits_of(destination).copy_(bits_of(source))


def can_read(tensor: torch.Tensor) -> bool:
    """Whether it has values that the host may wait for, which in a trace or a graph it has not."""
    if torch.compiler.is_compiling() or tensor.is_meta or is_fake(tensor):
        return False
    if torch._C._are_functorch_transforms_active():
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
