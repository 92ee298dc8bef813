"""Turns a call's tensors into the views that a binary wants, through padded copies where they break a rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from .batches import Broadcast, broadcast_of, expanded
from .bits import bits_of, copy_bits
from .integers import round_up
from .launch import Launch, View
from .shapes import LARGEST_EXTENT, Argument, Sizes
from .signature import Signature

_LARGEST_MAP_STRIDE = 2**40 - 1
_MAP_ALIGN = 16
_ZERO_BYTES = 256  # a row at any alignment
ZEROS = -1


class SlowPathWarning(UserWarning):
    """A call gave the right result, but had to copy a tensor."""


@dataclass(frozen=True)
class Region:
    """A part of one tensor, with the combined requirements of all its views."""

    tensor: int  # an index into the call's tensors: inputs, outputs, then the workspace
    spec: Argument
    label: str
    views: tuple[View, ...]
    align: int
    mapped: bool  # read or written through a TMA tensor map
    narrow_strides: tuple[int, ...]  # dimensions whose stride is passed as an i32


def regions_of(signature: Signature, launch: Launch) -> list[Region]:
    """Views of the same part share a region, and so a copy: two copies of an output would overwrite each other."""
    specs = [argument for argument in signature.arguments if not argument.is_number]
    written = (*signature.outputs, *launch.workspace)
    places = {(spec.name, False): at for at, spec in enumerate(specs)}
    places |= {(spec.name, True): at for at, spec in enumerate(written, len(specs))}
    specs += written
    parts: dict[tuple[object, ...], list[View]] = {}
    for view in launch.views:
        part = (view.tensor, view.written, view.part, view.chunk, view.chunks, view.chunk_dim, view.transposed)
        parts.setdefault(part, []).append(view)
    regions = []
    for views in parts.values():
        at, names = places[views[0].tensor, views[0].written], {view.name for view in views}
        parameters = [parameter for parameter in launch.parameters if parameter.source in names]
        mapped = any(parameter.kind == "tensor_map" for parameter in parameters)
        narrow = tuple(entry.dim for entry in parameters if (entry.kind, entry.ctype) == ("stride", "i32"))
        align = max(_MAP_ALIGN if mapped else 1, *(view.align for view in views))
        label = f"the output `{specs[at].name}`" if views[0].written else f"`{specs[at].name}`"
        regions.append(Region(at, specs[at], label, tuple(views), align, mapped, narrow))
    return regions


@dataclass
class CallViews:
    """The views of one call."""

    signature: Signature
    sizes: Sizes
    keep_outputs: bool  # what the kernel leaves unwritten must survive a copy
    views: dict[str, torch.Tensor] = field(default_factory=dict)
    owners: dict[str, int] = field(default_factory=dict)  # the tensor that each view lies in
    absent: set[str] = field(default_factory=set)  # as in `Call`
    broadcasts: dict[str, Broadcast] = field(default_factory=dict)  # of each operand of a batched call
    broken: list[tuple[str, str]] = field(default_factory=list)  # each copied tensor, and the rule that it broke
    in_place: bool = True  # every view lies in the caller's own memory, or in `zeros`
    zeros: torch.Tensor | None = None  # what empty tensors view, since their address is null. Its owner is ZEROS
    _lender: str = ""  # a view of a weight
    _flat: dict[int, torch.Tensor] = field(default_factory=dict)
    _copies: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)

    def add(self, regions: Sequence[Region], tensors: Sequence[torch.Tensor | None]) -> None:
        if self.sizes.batches is not None:
            specs = [argument for argument in self.signature.arguments if not argument.is_number]
            for side in "ab":
                own = [
                    (spec, x) for spec, x in zip(specs, tensors, strict=False) if spec.side == side and x is not None
                ]
                self.broadcasts[side] = broadcast_of(own, self.sizes.batches)
        for region in regions:
            if (tensor := tensors[region.tensor]) is not None:
                self._add_given(region, tensor)
        for region in regions:
            if tensors[region.tensor] is None:
                self._add_absent(region)

    def finish(self) -> None:
        """Copies outputs back, once the kernel is launched."""
        for destination, source in reversed(self._copies):
            copy_bits(destination, source)

    def _add_given(self, region: Region, tensor: torch.Tensor) -> None:
        if region.tensor not in self._flat:
            self._flat[region.tensor] = self._flatten(region, tensor.detach())
        part = self._cut(region, self._flat[region.tensor])
        if max(part.shape, default=0) > LARGEST_EXTENT:
            raise self._refusal(region, f"has a dimension longer than {LARGEST_EXTENT}, the most that a kernel indexes")
        if part.numel() == 0:
            self.in_place &= not region.views[0].written
            view, owner = self._placeholder(part, region.align), ZEROS
        else:
            owner = region.tensor
            view = _align_unit_dim_strides(part, region.align)
            if rule := _broken_rule(view, region):
                view = self._copy(region, part, rule)
        for entry in region.views:
            self.views[entry.name], self.owners[entry.name] = view, owner
        if not self._lender and 0 < region.tensor < len(self.signature.operands):
            self._lender = region.views[0].name

    def _placeholder(self, empty: torch.Tensor, align: int) -> torch.Tensor:
        row = _padded(1, empty, max(align, _MAP_ALIGN))
        return self._zeros(empty.device).view(empty.dtype).as_strided(empty.shape, (row,) * (empty.dim() - 1) + (1,))

    def _zeros(self, device: torch.device) -> torch.Tensor:
        if self.zeros is None:
            self.zeros = torch.zeros(_ZERO_BYTES, dtype=torch.uint8, device=device)
        return self.zeros

    def _add_absent(self, region: Region) -> None:
        """The kernel discards what it reads of this input. So the start of `b` serves, if the kernel takes `b`."""
        if self._lender:
            lender, owner = self.views[self._lender], self.owners[self._lender]
        else:  # the kernel has no mainloop
            lender, owner = self._zeros(next(iter(self.views.values())).device), ZEROS
        vector = bits_of(lender).as_strided((_MAP_ALIGN // lender.element_size(),), (1,)).view(region.spec.dtype)
        rank = len(region.spec.dims)
        view = vector.view(*[1] * (rank - 1), -1) if rank else vector[0]
        for entry in region.views:
            self.views[entry.name], self.owners[entry.name] = view, owner
            self.absent.add(entry.name)

    def _flatten(self, region: Region, tensor: torch.Tensor) -> torch.Tensor:
        spec = region.spec
        if tensor.is_neg():
            self._note(region, "it is a view that PyTorch has yet to negate")
            negated, tensor = tensor, tensor.resolve_neg()
            if region.views[0].written:
                self._copies.append((negated, tensor))
        if tensor.dtype != spec.dtype and tensor.element_size() == spec.dtype.itemsize:
            tensor = tensor.view(spec.dtype)
        shape = spec.flat_shape(self.sizes)
        if (batches := self.sizes.batches) is not None and spec.has_e:
            if spec.side:
                kept = (slice(None if own else 1) for own in self.broadcasts[spec.side].kept)
                tensor = expanded(spec, tensor, batches)[tuple(kept)]
            shape = (math.prod(tensor.shape[: len(batches)]), *tensor.shape[len(batches) :])
        if tensor.dim() == len(spec.dims):
            return tensor
        try:
            return tensor.view(shape)
        except RuntimeError:
            self._note(region, "its leading dimensions must flatten to a single stride")
        whole = bits_of(tensor).contiguous().view(tensor.dtype)
        if region.views[0].written:
            self._copies.append((tensor, whole))
        return whole.view(shape)

    def _cut(self, region: Region, tensor: torch.Tensor) -> torch.Tensor:
        view = region.views[0]
        if view.part:
            dim, widths = region.spec.dims[view.chunk_dim], self.sizes.widths
            before = sum(list(widths.values())[: list(widths).index(view.part)])
            start, length = (columns * dim.times // dim.over for columns in (before, widths[view.part]))
            tensor = tensor.narrow(view.chunk_dim, start, length)
        if view.chunks > 1:
            dim = region.spec.dims[view.chunk_dim]
            length, rest = divmod(tensor.shape[view.chunk_dim], view.chunks)
            # A block of scales cannot serve two chunks.
            if rest or (region.spec.keyword and dim.size(self.sizes) % (dim.over * view.chunks)):
                raise self._refusal(
                    region, f"is read in {view.chunks} equal chunks, so {dim} must be a whole multiple of {view.chunks}"
                )
            tensor = tensor.narrow(view.chunk_dim, view.chunk * length, length)
        if region.spec.transform == "packed":
            return self._as_rows(region, tensor)
        if view.strided:
            return tensor.unsqueeze(-1)
        return tensor.transpose(-1, -2) if view.transposed else tensor

    def _as_rows(self, region: Region, packed: torch.Tensor) -> torch.Tensor:
        shape = (*packed.shape[:-3], math.prod(packed.shape[-3:]))
        try:
            return packed.view(shape)
        except RuntimeError:
            self._note(region, "its last three dimensions must flatten to a single stride")
        return packed.reshape(shape)

    def _copy(self, region: Region, part: torch.Tensor, rule: str) -> torch.Tensor:
        self._note(region, rule)
        *outer, width = part.shape or (1,)
        bits = bits_of(part)
        padded = bits.new_empty((*outer, _padded(width, part, region.align)))
        if padded.shape[-1] > width:
            padded[..., width:].zero_()
        copy = padded[..., :width] if part.dim() else padded[0]
        written = region.views[0].written
        if not written or self.keep_outputs or region.spec.swizzles:
            copy.copy_(bits)
        if written:
            self._copies.append((part, copy))
        view = _align_unit_dim_strides(copy.view(part.dtype), region.align)
        if too_wide := _broken_stride_limit(view, region):
            raise self._refusal(region, f"is too large: {too_wide}")
        return view

    def _note(self, region: Region, rule: str) -> None:
        self.in_place = False
        self.broken.append((region.label, rule))

    def _refusal(self, region: Region, problem: str) -> ValueError:
        return ValueError(f"{self.signature.name}: {region.label} {problem}")


def _broken_rule(view: torch.Tensor, region: Region) -> str:
    item = view.element_size()
    align = max(region.align, item)
    outer = view.stride()[:-1]
    if view.dim() and view.stride(-1) != 1:
        return f"its {'second to last' if region.views[0].transposed else 'last'} dimension must be contiguous"
    if view.dim() and view.shape[-1] * item % align:
        return f"the length of its rows must be a multiple of {align} bytes for alignment"
    if any(stride * item % align for stride in outer):
        return f"its strides must be multiples of {align} bytes for alignment"
    if view.data_ptr() % align:
        return f"its address must be aligned to {align} bytes"
    if region.mapped and 0 in outer:
        return "its strides must be positive, so it cannot be expanded"
    return _broken_stride_limit(view, region)


def _broken_stride_limit(view: torch.Tensor, region: Region) -> str:
    if region.mapped and max(view.stride(), default=0) * view.element_size() > _LARGEST_MAP_STRIDE:
        return "its strides must be under 2^40 bytes"
    if any(view.stride(dim) >= 2**31 for dim in region.narrow_strides):
        return "its strides must be under 2^31 elements"
    for widest in (entry.widest_stride for entry in region.views if entry.widest_stride):
        if view.shape[-2] > 1 and view.stride(-2) * view.element_size() > widest:
            return f"its rows must lie at most {widest} bytes apart"
    return ""


def _align_unit_dim_strides(part: torch.Tensor, align: int) -> torch.Tensor:
    """PyTorch gives a dimension of length 1 any stride at all. A kernel, and the driver, need an aligned one."""
    if 1 not in part.shape:
        return part
    strides, reach = list(part.stride()), 1
    for dim in reversed(range(part.dim())):
        if part.shape[dim] == 1:
            strides[dim] = reach
        reach = _padded(max(reach, part.shape[dim] * strides[dim]), part, align)
    return part.as_strided(part.shape, strides)


def _padded(length: int, like: torch.Tensor, align: int) -> int:
    return round_up(length, max(1, align // like.element_size()))
