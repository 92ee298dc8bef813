"""Tensors as their bits."""

import torch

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
