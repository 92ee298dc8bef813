"""Prepares plain tensors as the operands that one function takes."""

import torch

from .packing import pack
from .quantize import quantize
from .signature import Signature


def pack_operand(signature: Signature, name: str, matrix: torch.Tensor) -> torch.Tensor:
    operand = signature.arguments["ab".index(name)]
    if not isinstance(matrix, torch.Tensor) or str(matrix.dtype).removeprefix("torch.") not in operand.dtypes:
        found = getattr(matrix, "dtype", type(matrix).__name__)
        raise TypeError(f"{signature.name}.pack_{name} takes a tensor of {operand.dtype}, got {found}")
    return matrix if operand.transform == "none" else pack(matrix, name, operand.transform)


def quantize_operand(signature: Signature, name: str, matrix: torch.Tensor) -> tuple[torch.Tensor, ...]:
    operand = signature.arguments["ab".index(name)]
    extras = {argument.name: argument for argument in signature.arguments if argument.keyword}
    if f"{name}_scale" not in extras:
        raise TypeError(f"{signature.name}.quantize_{name}: `{name}` has no block scales in this recipe")
    if not isinstance(matrix, torch.Tensor) or not matrix.is_floating_point() or matrix.dim() < 2:
        raise TypeError(f"{signature.name}.quantize_{name} takes a tensor of floats with at least 2 dimensions")
    scale, zero = extras[f"{name}_scale"], f"{name}_zero" in extras
    if operand.transform == "none" and operand.dims[-1].axis != "k":
        data, *rest = quantize(matrix.mT, operand, scale, zero)
        return (data.mT.contiguous(), *rest)
    data, *rest = quantize(matrix, operand, scale, zero)
    return (pack_operand(signature, name, data), *rest)
