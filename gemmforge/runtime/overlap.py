"""Refuses a tensor whose memory is gone, and an `out=` that shares memory with another tensor or with itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .signature import Signature

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Footprint:
    """The bytes that a tensor covers, from its address on."""

    item: int
    steps: tuple[tuple[int, int], ...]  # the length and byte stride of each dimension longer than 1
    span: int

    @classmethod
    def of(cls, tensor: torch.Tensor | None) -> Footprint:
        if tensor is None:
            return cls(1, (), 0)
        item = tensor.element_size()
        dims = zip(tensor.shape, tensor.stride(), strict=True)
        steps = tuple((length, stride * item) for length, stride in dims if length > 1)
        span = item + sum((length - 1) * stride for length, stride in steps)
        return cls(item, steps, span if tensor.numel() else 0)

    @property
    def overlaps_itself(self) -> bool:
        reach = self.item
        for length, stride in sorted(self.steps, key=lambda step: step[1]):
            if stride < reach:
                return self.span > 0
            reach += (length - 1) * stride
        return False

    def meets(self, other: Footprint, distance: int) -> bool:
        """Whether `other`, which starts `distance` bytes later, may share a byte. Errs toward yes."""
        if not (self.span and other.span and -other.span < distance < self.span):
            return False
        # Slices of one matrix's columns interleave, but never meet within a row.
        pitches = {stride for _, stride in self.steps + other.steps if stride}
        return not any(self._width(pitch) <= distance % pitch <= pitch - other._width(pitch) for pitch in pitches)

    def _width(self, pitch: int) -> int:
        """The span, with addresses taken modulo `pitch`."""
        return self.item + sum((length - 1) * (stride % pitch) for length, stride in self.steps)


class Overlaps:
    """The overlap check for tensors of these shapes and strides, at any addresses. Inputs come before outputs."""

    def __init__(self, signature: Signature, tensors: Sequence[Any]) -> None:
        names = [argument.name for argument in signature.arguments if not argument.is_number]
        self._signature = signature
        self._first_output = len(names)
        self._labels = [f"`{name}`" for name in names] + [signature.output_label(spec) for spec in signature.outputs]
        self._footprints = [Footprint.of(tensor) for tensor in tensors]
        self._pairs = [(at, other) for at in range(len(names), len(tensors)) for other in range(at)]
        self._may_coincide = {
            (at, names.index(name))
            for at, output in enumerate(signature.outputs, len(names))
            for name in output.in_place
            if self._footprints[at] == self._footprints[names.index(name)]
        }
        for at in range(len(names), len(tensors)):
            if self._footprints[at].overlaps_itself:
                raise ValueError(
                    f"{signature.name}: {self._labels[at]} overlaps itself (strides {tensors[at].stride()}), "
                    "so it cannot be written"
                )

    def check(self, addresses: Sequence[int]) -> None:
        footprints = self._footprints
        for at, other in self._pairs:
            distance = addresses[other] - addresses[at]
            if footprints[at].meets(footprints[other], distance) and (
                distance or (at, other) not in self._may_coincide
            ):
                allowed = self._signature.outputs[at - self._first_output].in_place
                rule = f"be exactly `{'` or `'.join(allowed)}`, or else " if allowed else ""
                raise ValueError(
                    f"{self._signature.name}: {self._labels[at]} overlaps {self._labels[other]}; "
                    f"it must {rule}share no memory with the call's other tensors"
                )


def addresses_of(tensors: Sequence[torch.Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def check_overlap(signature: Signature, values: Sequence[Any], outs: Sequence[torch.Tensor | None]) -> None:
    """For a call that has passed `Signature.check`."""
    if outs:
        inputs = [value for spec, value in zip(signature.arguments, values, strict=True) if not spec.is_number]
        tensors = [*inputs, *outs]
        Overlaps(signature, tensors).check(addresses_of(tensors))


def check_memory(signature: Signature, tensors: Sequence[torch.Tensor]) -> None:
    """A storage may shrink under its views, as FSDP's does. A view at an offset then still has an address."""
    for tensor in tensors:
        end = tensor.storage_offset() * tensor.element_size() + Footprint.of(tensor).span
        if tensor.numel() and not (tensor.data_ptr() and end <= tensor.untyped_storage().nbytes()):
            raise ValueError(f"{signature.name}: a tensor has no memory behind it; it is fake, or was freed")
