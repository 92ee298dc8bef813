"""A built kernel, and the choice among a device's kernels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING

from .dispatch import UNPINNED, Chip, Geometry, Pins, Work, geometries
from .launch import Launch

if TYPE_CHECKING:
    from .device import Device

EVIDENCE = ("compiled", "simulated", "proxy", "hardware")  # weakest first
_EVERY = (0, 2**63 - 1)


@dataclass(frozen=True)
class Tuned:
    """The problem sizes for which tuning chose a binary: a box, with one inclusive range on each axis."""

    gpu: str  # a substring of the device's name, in any letter case
    m: tuple[int, int] = _EVERY
    n: tuple[int, int] = _EVERY
    k: tuple[int, int] = _EVERY
    e: tuple[int, int] = _EVERY
    splits: int | None = None
    rank: int = 0  # where boxes overlap the lowest rank wins, and then the smallest box

    def holds(self, model: str, work: Work) -> bool:
        ranges = zip((self.m, self.n, self.k, self.e), (work.m, work.n, work.k, work.e), strict=True)
        return self.gpu.lower() in model.lower() and all(low <= size <= high for (low, high), size in ranges)

    @property
    def volume(self) -> int:
        return math.prod(high - low + 1 for low, high in (self.m, self.n, self.k, self.e))


@dataclass(frozen=True, eq=False)
class Binary:
    launch: Launch
    target: str
    backend: str
    image: bytes | Callable[[], bytes] = field(default=b"", repr=False)  # a function is called on first use
    tuned: tuple[Tuned, ...] = ()
    evidence: str = "compiled"
    label: str = ""  # for messages
    untried: bool = False  # neither it nor this project's tests have run on its target, so the first launch warns
    driver: int = 0  # the oldest that loads it, as `cuDriverGetVersion` counts; 0 is any

    def read(self) -> bytes:
        return self.image() if callable(self.image) else self.image


@dataclass(frozen=True)
class Choice:
    binary: Binary
    geometry: Geometry


def choose(binaries: Sequence[Binary], work: Work, device: "Device", pins: Pins = UNPINNED) -> Choice:
    """The binary that was tuned for this size, or else the fastest by estimate of those with the best evidence."""
    if boxes := tuned_boxes(binaries, work, device):
        box, winner = min(boxes, key=lambda pair: (pair[0].rank, pair[0].volume))
        rivals, pins = [winner], replace(pins, splits=pins.splits or box.splits)
    else:
        most = max(map(_trust, binaries))
        rivals = [binary for binary in binaries if _trust(binary) == most]
    choices: list[Choice] = []
    for binary in rivals:
        to_beat = choices[-1].geometry.nanoseconds if choices else math.inf
        grids = geometries(
            binary.launch, work, Chip(device.sms, cache(partial(device.resident, binary))), pins, to_beat
        )
        choices += [Choice(binary, grid) for grid in grids]
    return choices[-1]


def tuned_boxes(binaries: Sequence[Binary], work: Work, device: "Device") -> list[tuple[Tuned, Binary]]:
    return [(box, binary) for binary in binaries for box in binary.tuned if box.holds(device.model, work)]


def of_one_backend(binaries: Sequence[Binary]) -> list[Binary]:
    """The first with the best evidence. Two backends round differently."""
    backend = max(binaries, key=_trust).backend
    return [binary for binary in binaries if binary.backend == backend]


def _trust(binary: Binary) -> int:
    """Ranks evidence. On a tested target only `hardware` counts, or Gluon would win for being simulatable."""
    return EVIDENCE.index(binary.evidence) if binary.untried or binary.evidence == "hardware" else 0
