"""Finds the driver behind a tensor's device. Nothing runs before a first call, so a process may fork until then."""

import functools

import torch

from .cuda import CudaDevice
from .driver import DriverDevice
from .hip import HipDevice


def open_gpu(where: torch.device) -> DriverDevice:
    if where.type != "cuda":
        raise ValueError(f"`a` is on device {where}, but the kernels run only on a GPU; move the tensors to 'cuda'")
    return _open(torch.cuda.current_device() if where.index is None else where.index)


@functools.cache
def _open(index: int) -> DriverDevice:
    return HipDevice(index) if torch.version.hip else CudaDevice(index)
