"""An operand's block scales and zeros. Threads load them from global memory, so any width and alignment will do."""

from dataclasses import dataclass

from ...dtypes import BF16, F16, F32, Dtype
from ...recipe.model import Operand
from ...runtime.launch import View
from ..arguments import KernelArgument, TmaCoordinate, pointer_view
from .operands import OperandAccess, first_row_of


@dataclass(frozen=True)
class Scales:
    """One view serves all of an operand's parts, since a part may start inside a block."""

    side: str
    dtype: Dtype
    storage: str
    block_rows: int
    block_k: int
    zero: bool
    access: OperandAccess
    parts: int

    @property
    def first_row(self) -> TmaCoordinate:
        return first_row_of(self.side)

    @property
    def names(self) -> list[str]:
        return [f"{self.side}_scale", f"{self.side}_zero"] if self.zero else [f"{self.side}_scale"]

    @property
    def arguments(self) -> list[KernelArgument]:
        item, rank = self.dtype.storage_bytes, 2 + self.access.batched
        return [pointer_view(View(name, name, False, item), self.storage, item, rank) for name in self.names]


@dataclass(frozen=True)
class ScaleReader:
    """How a Gluon kernel loads the scales of `rows` rows at a time, which lie along `axis` of a register tile."""

    scales: Scales
    rows: int
    axis: int
    spans_parts: bool = False  # whether those rows may be of several parts

    @property
    def uniform(self) -> bool:
        """Whether those rows always lie in one block, so that a scalar load serves them all."""
        scales = self.scales
        aligned = scales.parts == 1 and not (scales.access.ragged_m or scales.access.gathered)
        return aligned and scales.block_rows % self.rows == 0

    @property
    def in_two_blocks(self) -> bool:
        """Whether two scalar loads serve them. A load for each row would hold far more registers."""
        return self.scales.parts > 1 and not self.spans_parts and self.scales.block_rows % self.rows == 0


def scales_of(side: str, operand: Operand, access: OperandAccess, parts: int, converts_fp8: bool) -> Scales | None:
    if operand.scale is None:
        return None
    dtype = operand.scale.dtype
    converted = dtype in (F32, BF16, F16) or (dtype.name == "e4m3" and converts_fp8)
    return Scales(side, dtype, dtype.name if converted else "u8", *operand.scale.block, operand.zero, access, parts)
