"""Layouts. They decide where data lies and never its values, so here they only record their fields."""

import math
from typing import Any

_FIELDS = {
    "AutoLayout": "",
    "CoalescedLayout": "",
    "BlockedLayout": "size_per_thread threads_per_warp warps_per_cta order cga_layout",
    "SliceLayout": "dim parent",
    "DistributedLinearLayout": "reg_bases lane_bases warp_bases block_bases shape",
    "DotOperandLayout": "operand_index parent k_width",
    "NVMMADistributedLayout": "version warps_per_cta instr_shape cga_layout",
    "NVMMASharedLayout": "swizzle_byte_width element_bitwidth rank transposed fp4_padded cga_layout",
    "SwizzledSharedLayout": "vec per_phase max_phase order cga_layout",
    "PaddedSharedLayout": "interval_padding_pairs offset_bases cga_layout shape",
    "SharedLinearLayout": "offset_bases block_bases alignment",
    "MBarrierLayout": "cga_layout",
    "TensorMemoryLayout": "block col_stride cga_layout two_ctas fp4_padded",
    "TensorMemoryScalesLayout": "cga_layout",
    "AMDMFMALayout": "version instr_shape transposed warps_per_cta element_bitwidth tiles_per_warp cga_layout",
    "AMDWMMALayout": "version transposed warp_bases reg_bases instr_shape cga_layout rank",
}


class InertLayout:
    """The base class stands for a layout that the compiler would have worked out."""

    names: tuple[str, ...] = ()

    def __init__(self, *values: Any, **named: Any) -> None:
        self.fields = dict(zip(self.names, values, strict=False)) | named

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.fields.get(name, [] if name == "cga_layout" else UNKNOWN)

    def __repr__(self) -> str:
        """Signatures quote this, and `parse_layout` reads it back."""
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.fields.items())})"

    @classmethod
    def get_default_for(
        cls, block_shape: Any, dtype: Any, transposed: bool = False, fp4_padded: bool = False, cga_layout: Any = None
    ) -> "InertLayout":
        return cls(transposed=transposed, fp4_padded=fp4_padded, cga_layout=cga_layout or [])

    @classmethod
    def with_identity_for(
        cls, interval_padding_pairs: Any, shape: Any, order: Any, cga_layout: Any = ()
    ) -> "InertLayout":
        return cls(interval_padding_pairs, cga_layout=list(cga_layout), shape=shape)

    @classmethod
    def multicta(cls, num_ctas: int, two_cta: bool = False) -> "InertLayout":
        return cls()


UNKNOWN = InertLayout()
LAYOUTS: dict[str, Any] = {name: type(name, (InertLayout,), {"names": tuple(f.split())}) for name, f in _FIELDS.items()}


def derived_layout(*arguments: Any, **named: Any) -> InertLayout:
    """Stands for each of Gluon's helpers that compute a layout."""
    return UNKNOWN


def parse_layout(text: str) -> InertLayout:
    # The text is part of a kernel's source, which is being executed anyway.
    return eval(text, {"__builtins__": {}, **LAYOUTS})


def bytes_per_cta_of(shape: Any, itemsize: int, layout: InertLayout) -> int:
    """One CTA's part of a buffer. Each basis of `cga_layout` halves it, but for a basis of zeros, which broadcasts."""
    return math.prod(shape) * itemsize >> sum(any(basis) for basis in layout.cga_layout or ())
