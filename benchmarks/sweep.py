"""Times many launches of a recipe's binaries at one size, for the fit. They are not verified, so none is reported."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

from gemmforge.bench.machine import Machine
from gemmforge.bench.timing import Method, race, rotation
from gemmforge.build.function import function_of
from gemmforge.build.store import Built
from gemmforge.plan.scheduler import work_of
from gemmforge.plan.tables import plan_to_json
from gemmforge.recipe.model import Size
from gemmforge.runtime.codec import encode
from gemmforge.runtime.dispatch import Chip, geometries
from gemmforge.runtime.function import Function
from gemmforge.runtime.gpu import open_gpu
from gemmforge.verify import make_arguments

_NEAR = 1.4  # times the least estimate
_MOST_LAUNCHES, _MOST_OF_A_KIND = 40, 7
_MOST_SETS = 40
_TURN_MICROSECONDS = 300


class Sweep:
    def __init__(self, seconds: float) -> None:
        self._machine, self._method = Machine(), Method(seconds, least_rounds=3, turn_microseconds=_TURN_MICROSECONDS)
        self._functions: dict[str, Function] = {}
        self.sms: int = open_gpu(self._machine.device).sms

    def race(self, kernels: Sequence[Built], size: Size) -> dict[str, Any]:
        recipe, machine = kernels[0].recipe, self._machine
        if recipe.name not in self._functions:
            self._functions[recipe.name] = function_of(kernels)
        function = self._functions[recipe.name]
        resident, work = open_gpu(machine.device).resident, work_of(recipe, size)
        options = []
        for built, binary in zip(kernels, function.binaries, strict=True):
            grids = sorted(
                geometries(binary.launch, work, Chip(self.sms, partial(resident, binary))),
                key=lambda grid: grid.nanoseconds,
            )
            for shares in (False, True):  # or one kind would crowd out the other, and its rates would stay wrong
                alike = [grid for grid in grids if (grid.stream_k.shared_tiles > 0) == shares]
                options += [(grid, built, binary) for grid in alike[:_MOST_OF_A_KIND]]
        options.sort(key=lambda option: option[0].nanoseconds)
        options = [each for each in options if each[0].nanoseconds <= _NEAR * options[0][0].nanoseconds]

        launches, contenders = [], {}
        for index, (grid, built, binary) in enumerate(options[:_MOST_LAUNCHES]):
            tile = binary.launch.dynamic_tiles.index(grid.tile) if grid.tile else None
            multicast, sides = (grid.cluster_m, grid.cluster_n), grid.tile or built.plan
            tiling = [sides.tile_m, sides.tile_n, built.plan.tile_k, *multicast, grid.splits]
            schedule = {"clusters": grid.blocks // grid.cluster, "stream_k": grid.stream_k}
            launches.append({"plan": plan_to_json(built.plan), "tile": tile, "tiling": tiling} | schedule)
            pinned = function.pinned(binary, grid.splits, tile=tile, multicast=multicast, cut=grid.stream_k.cut)
            contenders[str(index)] = partial(_call, pinned)

        first = make_arguments(recipe, size, machine.device)
        set_bytes = max(
            sum(first[name].nbytes for name in ("a", *recipe.tensors("b"))), 4 * machine.l2_bytes // _MOST_SETS
        )
        sets = rotation(lambda _: (copy.deepcopy(first),), set_bytes, machine.l2_bytes)
        result = race(contenders, sets, self._method, clock=machine.clock)
        if result.failures:
            raise RuntimeError(f"{recipe.name} at {size}: {result.failures}")
        times = [timing.microseconds for timing in result.timings.values()]
        timed = [launch | {"microseconds": round(time, 3)} for launch, time in zip(launches, times, strict=True)]
        return {"recipe": recipe.name, "work": encode(work), "launches": timed}


def _call(function: Function, arguments: dict[str, Any]) -> None:
    function(**arguments)
