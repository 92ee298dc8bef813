"""Under `torch.autocast`, a floating-point tensor is cast to the 16-bit dtype that its recipe declares."""

from collections.abc import Sequence
from typing import Any

import torch

from .shapes import Argument

_DECLARED = {"bfloat16": torch.bfloat16, "float16": torch.float16}
_CAST = (torch.float64, torch.float32, torch.bfloat16, torch.float16)


def autocast(arguments: Sequence[Argument], values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([_cast(argument, value) for argument, value in zip(arguments, values, strict=True)])


def _cast(argument: Argument, value: Any) -> Any:
    if argument.is_number or argument.dtypes[0] not in _DECLARED or not isinstance(value, torch.Tensor):
        return value
    dtype = _DECLARED[argument.dtypes[0]]
    if value.dtype == dtype or value.dtype not in _CAST or value.is_meta:
        return value
    return value.to(dtype) if torch.is_autocast_enabled(value.device.type) else value
