"""Prepares plain tensors as the operands that one function takes."""

import torch

from .packing import pack, pack_codes
from .quantize import is_nvfp4, nvfp4_tensor_scale, quantize
from .signature import Signature


def pack_operand(signature: Signature, name: str, matrix: torch.Tensor) -> torch.Tensor:
    operand = signature.arguments["ab".index(name)]
    if not isinstance(matrix, torch.Tensor) or str(matrix.dtype).removeprefix("torch.") not in operand.dtypes:
        found = getattr(matrix, "dtype", type(matrix).__name__)
        raise TypeError(f"{signature.name}.pack_{name} takes a tensor of {operand.dtype}, got {found}")
    if operand.transform == "packed":
        return pack_codes(matrix, operand.format)
    return matrix if operand.transform == "none" else pack(matrix, name, operand.transform)


def quantize_operand(
    signature: Signature, name: str, matrix: torch.Tensor, tensor_scale: bool
) -> tuple[torch.Tensor, ...]:
    operand, label = signature.arguments["ab".index(name)], f"{signature.name}.quantize_{name}"
    extras = {argument.name: argument for argument in signature.arguments if argument.keyword}
    if f"{operand.name}_scale" not in extras:
        raise TypeError(f"{label}: `{name}` has no block scales in this recipe")
    if not isinstance(matrix, torch.Tensor) or not matrix.is_floating_point() or matrix.dim() < 2:
        raise TypeError(f"{label} takes a tensor of floats with at least 2 dimensions")
    scale, zero, whole = extras[f"{operand.name}_scale"], f"{operand.name}_zero" in extras, []
    if tensor_scale:
        if not is_nvfp4(operand, scale):
            raise TypeError(f"{label}: tensor_scale is for nvfp4, which is e2m1 with e4m3 scales")
        matrix = matrix.detach().float()
        whole = [nvfp4_tensor_scale(matrix)]
        matrix = matrix / whole[0]
    if operand.transform == "none" and operand.dims[-1].axis != "k":
        data, *rest = quantize(matrix.mT, operand, scale, zero, label)
        return (data.mT.contiguous(), *rest, *whole)
    if name == "a" and signature.leading and scale.row_dim is None:  # its scales are of all rows as one matrix
        data, *rest = quantize(matrix.flatten(0, -2), operand, scale, zero, label)
        return (data.unflatten(0, matrix.shape[:-1]), *rest, *whole)
    data, *rest = quantize(matrix, operand, scale, zero, label)
    return (pack_operand(signature, name, data), *rest, *whole)
