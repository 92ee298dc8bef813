"""The descriptors that tell a tcgen05.mma its shape and types, and where TMA has put its operands."""

from dataclasses import dataclass

from ..wgmma.operands import Loader

_MMA_BYTES = 32  # of K in one instruction
_CORE_ROWS = 8  # of a swizzle's pattern
_UNIT = 16  # bytes, of the offsets in a descriptor
_VERSION = 1
_SWIZZLES = {128: 2, 64: 4, 32: 6}
_KINDS = {"f16": "f16", "bf16": "f16", "e4m3": "f8f6f4", "e5m2": "f8f6f4", "i8": "i8"}
_FORMATS = {"f16": 0, "bf16": 1, "e4m3": 0, "e5m2": 1, "i8": 1}  # each within its kind
_F32_SUMS, _I32_SUMS = 1, 2


@dataclass(frozen=True)
class Matrix:
    """One operand's stage, in bytes. It is a row of boxes, whose own rows are as long as the swizzle is wide."""

    swizzle: int
    leading: int  # from one box to the next along M or N; unused if K is contiguous, or there is one box
    stride: int  # from 8 rows of a box to the next 8
    advance: int  # from one instruction's start to the next one's

    @staticmethod
    def of(loader: Loader) -> "Matrix":
        width = loader.swizzle
        if loader.k_major:
            assert loader.depth * loader.item_bytes == width, "a step is one box deep"
            return Matrix(width, _UNIT, _CORE_ROWS * width, _MMA_BYTES)
        several = loader.parts * loader.rows * loader.item_bytes > width
        return Matrix(
            width, several * loader.depth * width, _CORE_ROWS * width, _MMA_BYTES // loader.item_bytes * width
        )

    @property
    def fields(self) -> int:
        """Stages start on whole patterns, so the base offset is 0. The kernel adds the start, in the lowest bits."""
        return self.leading // _UNIT << 16 | self.stride // _UNIT << 32 | _VERSION << 46 | _SWIZZLES[self.swizzle] << 61


@dataclass(frozen=True)
class Mma:
    kind: str
    descriptor: int
    depths: int  # instructions in a step
    a: Matrix
    b: Matrix

    @staticmethod
    def of(a: Loader, b: Loader) -> "Mma":
        """One instruction spans the whole tile. It is dense, and neither negates nor saturates."""
        fields = {
            4: _I32_SUMS if a.dtype.kind == "int" else _F32_SUMS,
            7: _FORMATS[a.dtype.name],
            10: _FORMATS[b.dtype.name],
            15: not a.k_major,
            16: not b.k_major,
            17: b.rows * b.parts // 8,
            24: a.rows // 16,
        }
        descriptor = sum(value << bit for bit, value in fields.items())
        return Mma(_KINDS[a.dtype.name], descriptor, a.depth * a.item_bytes // _MMA_BYTES, Matrix.of(a), Matrix.of(b))
