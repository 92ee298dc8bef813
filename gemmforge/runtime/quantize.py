"""Turns floats into block-scaled operands, in plain PyTorch. Meant for weights, once; an epilogue does it faster."""

import itertools

import torch
from torch.nn.functional import pad

from .signature import Argument

_LARGEST = {"e4m3": 448.0, "e5m2": 57344.0, "e2m1": 6.0, "u4": 15.0}
_E2M1_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_E8M0_BIAS, _E8M0_NAN = 127, 255


def quantize(matrix: torch.Tensor, operand: Argument, scale: Argument, zero: bool) -> tuple[torch.Tensor, ...]:
    """[..., R, K] to its data, its scales and, if asked for, its zeros.

    Each block's largest magnitude maps to the format's largest value.
    """
    rows, depth = matrix.shape[-2:]
    block_rows, block_depth = (dim.over for dim in scale.dims[-2:])
    padded = pad(matrix.detach().float(), (0, -depth % block_depth, 0, -rows % block_rows))
    blocks = padded.unflatten(-1, (-1, block_depth)).unflatten(-3, (-1, block_rows))
    lowest = blocks.amin((-3, -1), keepdim=True).clamp_max(0)
    highest = blocks.amax((-3, -1), keepdim=True).clamp_min(0)
    peak = highest if operand.format == "u4" else torch.maximum(highest, -lowest)
    reach = highest - lowest if zero else peak
    stored_scale, step = _round_scale(reach / _LARGEST[operand.format], scale)
    extras, scaled = [stored_scale], blocks / step
    if zero:
        extras.append((-lowest / step).round().clamp(0, _LARGEST[operand.format]).to(scale.dtype))
        scaled += extras[-1].float()
    data = _encode(scaled.reshape(padded.shape)[..., :rows, :depth], operand)
    return (data, *(extra.squeeze(-1).squeeze(-2).contiguous() for extra in extras))


def swizzle_scales(scales: torch.Tensor) -> torch.Tensor:
    """One-byte scales [R, C] in the flat order of Blackwell's scaled MMA, padded with zeros to tiles of 128 x 4.

    This is for other libraries, such as cuBLAS. The kernels here take plain scales.
    """
    if scales.dim() != 2 or scales.element_size() != 1:
        raise ValueError(f"swizzle_scales takes a 2-D tensor of 1-byte scales, got {scales.dtype} {list(scales.shape)}")
    padded = pad(scales.view(torch.uint8), (0, -scales.shape[1] % 4, 0, -scales.shape[0] % 128))
    tiles = padded.reshape(padded.shape[0] // 128, 4, 32, padded.shape[1] // 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(-1).view(scales.dtype)


def _round_scale(exact: torch.Tensor, scale: Argument) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale as it is stored, and its value, which is never 0. PyTorch's own cast to e8m0 does not round up."""
    if scale.format == "e8m0":
        mantissa, exponent = torch.frexp(exact.clamp(2.0**-126, 2.0**127))
        exponent -= (mantissa == 0.5).int()
        codes = torch.where(exact.isnan(), _E8M0_NAN, exponent + _E8M0_BIAS).to(torch.uint8)
        return codes.view(scale.dtype), torch.ldexp(torch.ones_like(exact), exponent)
    limits = torch.finfo(scale.dtype)
    stored = exact.clamp(max(limits.tiny * limits.eps, 2.0**-126), limits.max).to(scale.dtype)
    return stored, stored.float()


def _encode(values: torch.Tensor, operand: Argument) -> torch.Tensor:
    largest = _LARGEST[operand.format]
    if operand.format == "u4":
        codes = values.nan_to_num().round().clamp(0, largest).to(torch.uint8)
    elif operand.format == "e2m1":
        codes, magnitude = values.signbit().to(torch.uint8) * 8, values.abs()
        for code, (below, above) in enumerate(itertools.pairwise(_E2M1_MAGNITUDES)):
            middle = (below + above) / 2
            codes += magnitude >= middle if code % 2 else magnitude > middle  # a tie goes to the even code
    else:
        return values.clamp(-largest, largest).to(operand.dtype).contiguous()
    codes = pad(codes, (0, codes.shape[-1] % 2))
    return (codes[..., 0::2] | codes[..., 1::2] << 4).contiguous()
