"""The descriptors that tell a tcgen05.mma its shape and types, and where TMA has put its operands."""

from dataclasses import dataclass

from ...mainloop.tma import TmaLoad

_MMA_BYTES = 32  # of K in one instruction
_CORE_ROWS = 8  # of a swizzle's pattern
_UNIT = 16  # bytes, of the offsets in a descriptor
_VERSION = 1
_SWIZZLES = {128: 2, 64: 4, 32: 6}
_KINDS = {"f16": "f16", "bf16": "f16", "e4m3": "f8f6f4", "e5m2": "f8f6f4", "i8": "i8"}
_FORMATS = {"f16": 0, "bf16": 1, "e4m3": 0, "e5m2": 1, "i8": 1}  # each within its kind
_F32_ACCUMULATOR, _I32_ACCUMULATOR = 1, 2


@dataclass(frozen=True)
class MatrixDescriptor:
    """One operand's stage, in bytes. It is a row of boxes, whose own rows are as long as the swizzle is wide."""

    swizzle: int
    leading: int  # from one box to the next along M or N; unused if K is contiguous, or there is one box
    stride: int  # from 8 rows of a box to the next 8
    advance: int  # from one instruction's start to the next one's

    @staticmethod
    def of(load: TmaLoad) -> "MatrixDescriptor":
        width, tile = load.swizzle, load.tile
        if tile.k_major:
            assert tile.depth * tile.item_bytes == width, "a step is one box deep"
            return MatrixDescriptor(width, _UNIT, _CORE_ROWS * width, _MMA_BYTES)
        several = tile.all_rows * tile.item_bytes > width
        return MatrixDescriptor(
            width, several * tile.depth * width, _CORE_ROWS * width, _MMA_BYTES // tile.item_bytes * width
        )

    @property
    def fields(self) -> int:
        """Stages start on whole patterns, so the base offset is 0. The kernel adds the start, in the lowest bits."""
        return self.leading // _UNIT << 16 | self.stride // _UNIT << 32 | _VERSION << 46 | _SWIZZLES[self.swizzle] << 61


@dataclass(frozen=True)
class MmaDescriptors:
    kind: str
    instruction: int  # its instruction descriptor
    per_step: int  # instructions along K
    a: MatrixDescriptor
    b: MatrixDescriptor

    @staticmethod
    def of(a_load: TmaLoad, b_load: TmaLoad) -> "MmaDescriptors":
        """One instruction spans the whole tile. It is dense, and neither negates nor saturates."""
        a, b = a_load.tile, b_load.tile
        fields = {
            4: _I32_ACCUMULATOR if a.dtype.kind == "int" else _F32_ACCUMULATOR,
            7: _FORMATS[a.dtype.name],
            10: _FORMATS[b.dtype.name],
            15: not a.k_major,
            16: not b.k_major,
            17: b.all_rows // 8,
            24: a.rows // 16,
        }
        descriptor = sum(value << bit for bit, value in fields.items())
        matrices = MatrixDescriptor.of(a_load), MatrixDescriptor.of(b_load)
        return MmaDescriptors(_KINDS[a.dtype.name], descriptor, a.depth * a.item_bytes // _MMA_BYTES, *matrices)
