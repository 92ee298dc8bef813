"""A built kernel, and the choice among a device's kernels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from .dispatch import Geometry, Work, geometry
from .launch import Launch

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

    def read(self) -> bytes:
        return self.image() if callable(self.image) else self.image


@dataclass(frozen=True)
class Choice:
    binary: Binary
    geometry: Geometry


def choose(
    binaries: Sequence[Binary],
    work: Work,
    model: str,
    resident: Callable[[Binary, int], int],
    splits: int | None = None,
    most_clusters: int | None = None,
) -> Choice:
    """The binary that was tuned for this size, or else the fastest by estimate of those with the best evidence."""
    boxes = [(box, binary) for binary in binaries for box in binary.tuned if box.holds(model, work)]
    if boxes:
        box, winner = min(boxes, key=lambda pair: (pair[0].rank, pair[0].volume))
        rivals, splits = [winner], box.splits if splits is None else splits
    else:
        best = max(map(_trust, binaries))
        rivals = [binary for binary in binaries if _trust(binary) == best]
    choices = [Choice(binary, _geometry(binary, work, partial(resident, binary), splits)) for binary in rivals]
    choice = min(choices, key=lambda choice: choice.geometry.nanoseconds)
    return choice if most_clusters is None else _with_capped_grid(choice, most_clusters)


def _trust(binary: Binary) -> int:
    """Ranks evidence. On a tested target only `hardware` counts, or Gluon would win for being simulatable."""
    return EVIDENCE.index(binary.evidence) if binary.untried or binary.evidence == "hardware" else 0


def _geometry(binary: Binary, work: Work, resident: Callable[[int], int], splits: int | None) -> Geometry:
    """A part of a GPU, such as a MIG slice, may have no room for a large cluster."""
    grid = geometry(binary.launch, work, resident, splits)
    return grid if resident(grid.cluster) else geometry(binary.launch, work, resident, 1)


def _with_capped_grid(choice: Choice, most_clusters: int) -> Choice:
    """Caps the grid of a persistent kernel. Any other needs a CTA for each tile, as does a split-K launch."""
    launch, grid = choice.binary.launch, choice.geometry
    if not launch.persistent or grid.cluster != math.prod(launch.cluster):
        return choice
    return Choice(choice.binary, replace(grid, blocks=min(grid.blocks, most_clusters * grid.cluster)))
