"""Reads the integer weights of GPTQ, AWQ and compressed-tensors checkpoints. No code is rounded again.

Each format packs codes into int32 words, the first in the lowest bits. A leading dimension of experts is kept.
"""

import warnings
from typing import NoReturn

import torch
from torch import Tensor

from .integers import ceil_div
from .packing import pack_codes
from .quantize import laid_out
from .shapes import INTEGER_BITS, PACKED_K, WHOLE
from .signature import Signature

_AWQ_PLACES = (0, 4, 1, 5, 2, 6, 3, 7)  # of each of eight adjacent columns in their word
_SHORT = {torch.float16: "f16", torch.bfloat16: "bf16"}


def from_gptq(
    signature: Signature, qweight: Tensor, qzeros: Tensor, scales: Tensor, g_idx: Tensor | None
) -> tuple[Tensor, ...]:
    """qweight is [K/8, N], qzeros [groups, N/8] and scales [groups, N]; with 8 bits, 4 codes fill a word."""
    reader = _Reader(signature, "from_gptq")
    reader.check_types(qweight=qweight, qzeros=qzeros, scales=scales)
    *lead, words, rows = qweight.shape
    depth = words * reader.per_word
    groups = reader.groups(depth)
    reader.check_shape("scales", scales, [*lead, groups, rows], qweight=qweight)
    reader.check_shape("qzeros", qzeros, [*lead, groups, ceil_div(rows, reader.per_word)], qweight=qweight)
    if g_idx is not None:
        _check_order(reader, g_idx, lead, depth)
    middle = 2 ** (reader.bits - 1)
    if qzeros.numel() and bool((reader.unpack(qzeros)[..., :rows] == middle).all()):
        reader.refuse(
            f"every zero point in `qzeros` is stored as {middle}, as in the format gptq_v2. This reads the format "
            f"gptq, which stores them less one. Pass qzeros - {reader.ones:#x}"
        )
    # GPTQModel takes the ones from the whole word, so a zero point of 0 borrows from its neighbour.
    zeros = reader.unpack(qzeros + reader.ones)[..., :rows]
    return reader.operand(reader.unpack(qweight.mT), ("scales", scales.mT), ("qzeros", zeros.mT))


def from_awq(signature: Signature, qweight: Tensor, qzeros: Tensor, scales: Tensor) -> tuple[Tensor, ...]:
    """qweight is [K, N/8], qzeros [groups, N/8] and scales [groups, N]."""
    reader = _Reader(signature, "from_awq")
    if reader.bits != 4:
        raise TypeError(f"{reader.label}: AWQ holds 4-bit weights, and this recipe's are i8")
    reader.check_types(qweight=qweight, qzeros=qzeros, scales=scales)
    *lead, depth, words = qweight.shape
    groups = reader.groups(depth)
    reader.check_shape("scales", scales, [*lead, groups, 8 * words], qweight=qweight)
    reader.check_shape("qzeros", qzeros, [*lead, groups, words], qweight=qweight)
    codes, zeros = (reader.unpack(x).unflatten(-1, (words, 8))[..., _AWQ_PLACES].flatten(-2) for x in (qweight, qzeros))
    return reader.operand(codes.mT, ("scales", scales.mT), ("qzeros", zeros.mT))


def from_compressed_tensors(
    signature: Signature, packed: Tensor, scale: Tensor, zero_point: Tensor | None
) -> tuple[Tensor, ...]:
    """packed is [N, K/8], scale [N, groups] and zero_point [N/8, groups]. Both count up from the lowest integer."""
    reader = _Reader(signature, "from_compressed_tensors")
    reader.check_types(weight_packed=packed, weight_scale=scale)
    *lead, rows, words = packed.shape
    groups = reader.groups(words * reader.per_word)
    reader.check_shape("weight_scale", scale, [*lead, rows, groups], weight_packed=packed)
    zeros = torch.full_like(scale, 2 ** (reader.bits - 1), dtype=torch.uint8)
    if zero_point is not None:
        reader.check_types(weight_packed=packed, weight_zero_point=zero_point)
        wanted = [*lead, ceil_div(rows, reader.per_word), groups]
        reader.check_shape("weight_zero_point", zero_point, wanted, weight_packed=packed)
        zeros = reader.unpack(zero_point.mT).mT[..., :rows, :]
    return reader.operand(reader.unpack(packed), ("weight_scale", scale), ("weight_zero_point", zeros))


class _Reader:
    """What one function takes as its weights, and the checks of a checkpoint against that."""

    def __init__(self, signature: Signature, verb: str) -> None:
        self.label, self._weights = f"{signature.name}.{verb}", signature.arguments[1]
        extras = {argument.name: argument for argument in signature.arguments if argument.keyword}
        if self._weights.format not in INTEGER_BITS or f"{self._weights.name}_scale" not in extras:
            raise TypeError(f"{self.label}: it gives scaled u4 or i8, and this recipe's b is {self._weights.format}")
        self._scale, self._takes_zeros = extras[f"{self._weights.name}_scale"], f"{self._weights.name}_zero" in extras
        if self._scale.matrix[0].over != 1:
            raise TypeError(f"{self.label}: each row of a checkpoint has its own scales, so the block must be [1, K]")
        self._packed = self._weights.transform == "packed"
        if not self._packed and (self._weights.transform != "none" or self._weights.dims[-1].axis != "k"):
            raise TypeError(f"{self.label}: it gives a plain [N, K], so the recipe needs layout nt and no transform")
        self.bits, self.group = INTEGER_BITS[self._weights.format], self._scale.matrix[1].over
        self.per_word = 32 // self.bits
        self.ones = sum(1 << shift for shift in range(0, 32, self.bits))

    def groups(self, depth: int) -> int:
        return 1 if self.group == WHOLE else ceil_div(depth, self.group)

    def refuse(self, problem: str) -> NoReturn:
        raise ValueError(f"{self.label}: {problem}.")

    def check_types(self, **tensors: Tensor) -> None:
        first, like = next(iter(tensors.items()))
        for name, tensor in tensors.items():
            floats = "scale" in name
            if not isinstance(tensor, Tensor) or not (
                tensor.is_floating_point() if floats else tensor.dtype == torch.int32
            ):
                wanted, found = "floats" if floats else "torch.int32", getattr(tensor, "dtype", type(tensor).__name__)
                raise TypeError(f"{self.label}: `{name}` must be a tensor of {wanted}, got {found}")
            if tensor.dim() < 2:
                self.refuse(f"`{name}` must have at least 2 dimensions, got shape {list(tensor.shape)}")
            if tensor.device != like.device:
                self.refuse(f"`{name}` is on device {tensor.device}, but `{first}` is on {like.device}")

    def check_shape(self, name: str, tensor: Tensor, wanted: list[int], **given: Tensor) -> None:
        if list(tensor.shape) != wanted:
            ((source, codes),) = given.items()
            groups = "one group a row" if self.group == WHOLE else f"groups of {self.group}"
            self.refuse(
                f"`{name}` must have shape {wanted}, got {list(tensor.shape)}. That follows from `{source}`, of shape "
                f"{list(codes.shape)}, and the recipe's {self.bits} bits in {groups}. "
                "Check the checkpoint's format, bits and group size"
            )

    def unpack(self, words: Tensor) -> Tensor:
        """Along the last dimension, as uint8."""
        stored = words.contiguous().unsqueeze(-1).view(torch.uint8).flatten(-2)
        return stored if self.bits == 8 else torch.stack((stored & 15, stored >> 4), -1).flatten(-2)

    def operand(self, codes: Tensor, scales: tuple[str, Tensor], zeros: tuple[str, Tensor]) -> tuple[Tensor, ...]:
        """From unsigned codes [N, K], and scales and zeros [N, groups] with their names."""
        if self.bits == 8:
            data, point = (codes ^ 0x80).view(torch.int8), 128
        elif codes.shape[-1] % 2:
            self.refuse(f"K is {codes.shape[-1]}, and u4 needs an even one")
        else:
            data, point = codes[..., 0::2] | codes[..., 1::2] << 4, self._weights.zero_point
        if self._packed and codes.shape[-1] % PACKED_K:
            self.refuse(f"K is {codes.shape[-1]}, and `transform: packed` needs a multiple of {PACKED_K}")
        data = pack_codes(data, self._weights.format) if self._packed else data.contiguous()
        name, points = zeros
        if self._takes_zeros:
            return data, self._stored(*scales), self._stored(name, points.float(), exact=True)
        if bool((points != point).any()):
            lowest, highest = int(points.min()), int(points.max())
            found = f"all {lowest}" if lowest == highest else f"from {lowest} to {highest}"
            hint = "i8 weights must be symmetric" if self.bits == 8 else "Use a recipe with `zero: true`"
            self.refuse(f"the zero points (`{name}`) are {found}, and this recipe's are all {point}. {hint}")
        return data, self._stored(*scales)

    def _stored(self, name: str, values: Tensor, exact: bool = False) -> Tensor:
        """In the scales' dtype."""
        dtype, values = self._scale.dtype, values.detach()
        stored = values.to(dtype, copy=True)
        given = values.double()
        if not bool(given.isfinite().all()):
            self.refuse(f"`{name}` holds NaN or infinity")
        errors = ((stored.double() - given) / given.abs()).abs().masked_fill(stored.double() == given, 0)
        worst = float(errors.nan_to_num(1, 1).max()) if errors.numel() else 0
        hint = f"Give the recipe's scale the dtype {_SHORT.get(values.dtype, 'f32')}"
        if worst > (0 if exact else torch.finfo(torch.bfloat16).eps):
            self.refuse(f"{self._scale.format} cannot hold `{name}`: some would change by {worst:.0%}. {hint}")
        if worst:
            problem = f"`{name}` is rounded to {self._scale.format}, which changes some weights by {worst:.2%}"
            warnings.warn(f"{self.label}: {problem}. {hint} to keep them.", stacklevel=5)
        return laid_out(stored, self._scale)


def _check_order(reader: _Reader, g_idx: Tensor, lead: list[int], depth: int) -> None:
    if not isinstance(g_idx, Tensor) or g_idx.dtype not in (torch.int32, torch.int64):
        found = getattr(g_idx, "dtype", type(g_idx).__name__)
        raise TypeError(f"{reader.label}: `g_idx` must be a tensor of torch.int32, got {found}")
    if not g_idx.numel():  # as vLLM keeps it for a checkpoint that has none
        return
    if list(g_idx.shape) not in ([depth], [*lead, depth]):
        reader.refuse(f"`g_idx` must have shape {[*lead, depth]}, got {list(g_idx.shape)}")
    if bool((g_idx != torch.arange(depth, device=g_idx.device) // reader.group).any()):
        reader.refuse(
            "`g_idx` reorders K (desc_act), and a block of scales covers adjacent elements. Quantise without desc_act, "
            "or with static_groups"
        )
