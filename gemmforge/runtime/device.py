"""The interface between a function and whatever runs its binaries: a GPU's driver, or the simulator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from ..targets import TARGETS
from .binary import Binary
from .dispatch import Geometry, Work
from .launch import Parameter

if TYPE_CHECKING:
    import torch

    from .batches import Broadcast


class DriverError(RuntimeError):
    """The GPU's driver refused a request."""


@dataclass(frozen=True)
class Call:
    """One launch. Its views keep every rule of `View`; padding lies in their storage, beyond their shape."""

    binary: Binary
    geometry: Geometry
    work: Work
    views: Mapping[str, torch.Tensor]
    numbers: Mapping[str, float]
    absent: Set[str] = frozenset()  # the views of inputs that are None. They show some other tensor's bytes
    broadcasts: Mapping[str, Broadcast] = field(default_factory=dict)  # by side, for a batched problem

    def value(self, parameter: Parameter) -> Any:
        """A parameter's value. For a pointer or a tensor map that is the view itself."""
        match parameter.kind:
            case "pointer" | "tensor_map":
                return self.views[parameter.source]
            case "extent":
                return self.views[parameter.source].shape[parameter.dim]
            case "stride":
                return self.views[parameter.source].stride(parameter.dim)
            case "item_bytes":
                return self.views[parameter.source].element_size()
            case "given":
                return int(parameter.source not in self.absent)
            case "size":
                return getattr(self.work, parameter.source)
            case "width":
                return self.work.widths[parameter.dim]
            case "depth":
                return self.work.depths[parameter.dim]
            case "broadcast":
                return self.broadcasts[parameter.source][parameter.dim]
            case "number":
                return self.numbers[parameter.source]
            case "tile":
                return getattr(self.geometry.tile, parameter.source)
            case "geometry":
                return getattr(self.geometry, parameter.source)
            case "stream_k":
                return getattr(self.geometry.stream_k, parameter.source)
            case "null":
                return 0

    def box(self, parameter: Parameter) -> tuple[int, ...]:
        """Of a tensor map."""
        if parameter.box_rows == "fixed" and not parameter.shared_by:
            return parameter.box
        *outer, rows, cols = parameter.box
        tile = self.geometry.tile
        if parameter.box_rows == "last m":
            rows = (self.work.m - 1) % (tile.tile_m if tile else self.binary.launch.tile[0]) + 1
        elif tile and parameter.box_rows == "last n":
            rows = (self.work.n - 1) % tile.tile_n + 1
        elif tile and parameter.box_rows == "tile":
            rows = tile.box_rows
        sharers = getattr(self.geometry, parameter.shared_by) if parameter.shared_by else 1
        return *outer, rows // sharers, cols


class Relaunch(Protocol):
    """A launch that can be repeated. It belongs to one thread, and runs only while its device is the current one."""

    index: int
    current_device: Callable[[], int]

    def mover(self, view: str) -> Callable[[int], None]:
        """A function that patches a new address for this view into the launch's arguments."""

    def run(self, numbers: Sequence[float]) -> None:
        """`numbers` are in the order of `Call.numbers`."""


def one_mover(movers: Sequence[Callable[[int], None]]) -> Callable[[int], None]:
    def move_all(address: int) -> None:
        for move in movers:
            move(address)

    return movers[0] if len(movers) == 1 else move_all


class Device(Protocol):
    @property
    def model(self) -> str:
        """Such as "NVIDIA H100 80GB HBM3"."""

    @property
    def target(self) -> str:
        """Such as "sm_90a". Only binaries of this target are offered."""

    @property
    def sms(self) -> int: ...

    def refusal(self, binary: Binary) -> str:
        """Why the driver cannot load a binary of its target. Empty if it can."""

    def resident(self, binary: Binary, cluster: int) -> int:
        """The device's occupancy: how many clusters of this many CTAs are resident at once."""

    def launch(self, call: Call) -> Relaunch | None:
        """Runs the call, on the current stream if there are streams."""


def usable_binaries(name: str, binaries: Sequence[Binary], device: Device) -> list[Binary]:
    """Those of the device's target that its driver loads. Raises RuntimeError if there is none."""
    own = [binary for binary in binaries if binary.target == device.target]
    refusals = [device.refusal(binary) for binary in own]
    if usable := [binary for binary, refusal in zip(own, refusals, strict=True) if not refusal]:
        return usable
    if own:
        raise DriverError(f"{name}: no binary loads on {device.model}: {refusals[0]}")
    if device.target not in TARGETS:
        raise RuntimeError(
            f"{name}: {device.model} is {device.target}, which is not supported. Kernels run on {', '.join(TARGETS)}."
        )
    held = ", ".join(sorted({binary.target for binary in binaries}))
    raise RuntimeError(
        f"{name}: no binary for {device.model}, which is {device.target}; "
        f"there are binaries for {held}. Build it with --target {device.target}."
    )
