"""The formats that a mainloop can dequantise. Each DSL has one template with their decoders."""

import struct
from dataclasses import dataclass, replace
from typing import Literal

from ...dtypes import BF16, E4M3, E8M0, F16, Dtype
from .operands import OperandTile


@dataclass(frozen=True)
class QuantisedFormat:
    """Gluon decodes one to f32. CuTeDSL decodes pairs of codes, exactly: to f16, and some formats to bf16 too."""

    codes_per_cycle: int  # that an H100's SM dequantises in registers, with two warpgroups at work
    bf16_scales: tuple[Dtype, ...] = ()  # the scales that can be applied to its bf16 pairs, exactly
    bf16_in_64ths: bool = False  # its bf16 pairs still lack a factor, which comes with the zero point
    folds_e8m0: bool = False  # a small e8m0 scale can take over the last multiplication of its bf16 decoder
    packed_codes_per_cycle: int = 0  # with `transform: packed`
    four_ctas_per_sm: bool = False  # it is so slow to decode that the smallest tile gains from that occupancy


FORMATS = {
    "e4m3": QuantisedFormat(36),
    "e5m2": QuantisedFormat(36),
    "i8": QuantisedFormat(40, (BF16, E8M0, E4M3)),
    "u4": QuantisedFormat(56, (BF16, E4M3), bf16_in_64ths=True, packed_codes_per_cycle=72),  # e8m0 has no room for 64
    "e2m1": QuantisedFormat(45, (BF16, E8M0, E4M3), folds_e8m0=True, packed_codes_per_cycle=70, four_ctas_per_sm=True),
}
_F16_SCALES = (F16, E4M3)


@dataclass(frozen=True)
class PairDecoder:
    """How CuTeDSL turns two codes and their scale into one register of the MMA's operand."""

    dtype: Dtype
    decodes_to: Dtype
    scaling: Literal["f32", "packed", "packed_64ths"]  # packed scales both elements in one 16-bit instruction
    folds_scales: bool = False
    zero_point: int = 0

    @property
    def zero_word(self) -> int:
        """The constant zero point as `scale_word` would prepare it, as a signed 32-bit word."""
        if not self.zero_point:
            return 0
        if self.scaling == "packed":
            return int.from_bytes(2 * struct.pack("<e", self.zero_point), "little", signed=True)
        if self.scaling == "packed_64ths":
            return int.from_bytes(2 * struct.pack("<f", -self.zero_point / 64)[2:], "little", signed=True)
        return int.from_bytes(struct.pack("<f", self.zero_point), "little", signed=True)


def codes_per_cycle(weights: OperandTile) -> int:
    row = FORMATS[weights.dtype.name]
    return row.packed_codes_per_cycle if weights.packed else row.codes_per_cycle


def pair_decoder(weights: OperandTile) -> PairDecoder:
    return replace(_decoder(weights), zero_point=weights.zero_point)


def _decoder(weights: OperandTile) -> PairDecoder:
    row = FORMATS[weights.dtype.name]
    if weights.scales is None:  # the epilogue applies them
        if weights.mma_dtype is BF16 and row.bf16_scales:
            return PairDecoder(weights.dtype, BF16, "packed_64ths" if row.bf16_in_64ths else "packed")
        return PairDecoder(weights.dtype, F16, "packed" if weights.mma_dtype is F16 else "f32")
    scale = weights.scales.dtype
    if weights.mma_dtype is BF16 and scale in row.bf16_scales:
        folds = row.folds_e8m0 and scale is E8M0
        return PairDecoder(weights.dtype, BF16, "packed_64ths" if row.bf16_in_64ths else "packed", folds)
    return PairDecoder(weights.dtype, F16, "packed" if weights.mma_dtype is F16 and scale in _F16_SCALES else "f32")
