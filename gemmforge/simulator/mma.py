"""What every family's matrix instruction computes. Operands are tensors or buffers."""

from typing import Any

import numpy as np

from . import formats
from .fault import SimulationError
from .formats import Array
from .tensor import Tensor, to_tensor

_SCALED_FORMATS = {"e4m3": formats.E4M3, "e5m2": formats.E5M2, "bf16": formats.BFLOAT16, "fp16": formats.FLOAT16}


def product(a: Any, b: Any) -> Array:
    if a.shape[-1] != b.shape[-2] or (a.dtype is not b.dtype and not (a.dtype.is_fp8() and b.dtype.is_fp8())):
        raise SimulationError(f"cannot multiply {a.dtype}{a.shape} by {b.dtype}{b.shape}")
    if a.dtype.is_int():
        return (a.numbers.astype(np.float64) @ b.numbers.astype(np.float64)).astype(np.int32)
    return a.numbers @ b.numbers


def scaled_product(a: Any, a_scale: Any, a_format: str, b: Any, b_scale: Any, b_format: str) -> Array:
    """Both scales are [rows, blocks of K]."""
    return (_dequantise(a.data, a_scale, a_format) @ _dequantise(b.data.T, b_scale, b_format).T).astype(np.float32)


def _dequantise(stored: Array, scale: Any, name: str) -> Array:
    if name == "e2m1":
        numbers = formats.unpack_e2m1(stored, -1)
    else:
        numbers = formats.decode(stored.view(_SCALED_FORMATS[name].storage), _SCALED_FORMATS[name])
    if scale is None:
        return numbers.astype(np.float64)
    scale = to_tensor(scale) if isinstance(scale, int) else scale
    factors = scale.numbers if scale.dtype.is_floating() else formats.decode_e8m0(scale.data.astype(np.uint8))
    factors = np.atleast_2d(factors).astype(np.float64)
    return numbers * np.repeat(factors, numbers.shape[-1] // factors.shape[-1], -1)


def accumulate(addend: Array, acc: Any, use_acc: bool = True) -> Tensor:
    if list(addend.shape) != acc.shape:
        raise SimulationError(f"a product of the shape {list(addend.shape)} meets an accumulator of {acc.shape}")
    return Tensor.of(addend + acc.numbers if use_acc else addend, acc.dtype)


def mma(a: Tensor, b: Tensor, acc: Tensor, input_precision: str | None = None) -> Tensor:
    return accumulate(product(a, b), acc)


def mma_scaled(a: Tensor, a_scale: Any, a_format: str, b: Tensor, b_scale: Any, b_format: str, acc: Tensor) -> Tensor:
    return accumulate(scaled_product(a, a_scale, a_format, b, b_scale, b_format), acc)
