"""A call's launches: the product, and then the phases that finish reductions over whole rows or columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from .device import Call, Device, Relaunch, one_mover
from .shapes import Sizes


def launch_phases(device: Device, call: Call, sizes: Sizes, multiplies: bool) -> Relaunch | None:
    """Unless it `multiplies`, the product has no element, but its totals do."""
    grids = [call.geometry] * multiplies
    batches = sizes.e if call.work.problem in ("batched", "ragged_k") else 1
    for number, phase in enumerate(call.binary.launch.phases, 1):
        tiles = batches * max(dim.length(sizes) for dim in phase.tiles)
        if blocks := min(tiles, device.resident(call.binary, 1)):
            grids.append(replace(call.geometry, blocks=blocks, cluster=1, cluster_m=1, cluster_n=1, phase=number))
    launches = []
    for grid in grids:  # a comprehension is a frame only before Python 3.12, which would shift a warning's stacklevel
        launches.append(device.launch(replace(call, geometry=grid)))
    if len(launches) == 1:
        return launches[0]
    return _InTurn(repeatable) if (repeatable := [launch for launch in launches if launch]) else None


class _InTurn:
    def __init__(self, launches: Sequence[Relaunch]) -> None:
        self._launches = launches
        self.index, self.current_device = launches[0].index, launches[0].current_device

    def mover(self, view: str) -> Callable[[int], None]:
        return one_mover([launch.mover(view) for launch in self._launches])

    def run(self, numbers: Sequence[float]) -> None:
        for launch in self._launches:
            launch.run(numbers)
