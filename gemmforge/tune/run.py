"""Times a search on the GPU. A binary that is wrong, faults or hangs is logged and left out, and the rest go on."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..bench.timing import Method
from ..recipe.model import Size
from ..verify.worker import Lost, Worker
from .choose import unchecked_winners
from .log import Log
from .search import Search, TuneTrial
from .trials import TIMING, FactList, check_winners, time_trials

_GRACE_SECONDS = 10.0  # past the deadline, to check the winners of a search that is fully timed


@dataclass
class Tuner:
    worker: Worker
    log: Log
    method: Method  # its seconds are for each trial
    tell: Callable[[str], None]
    deadline: float = math.inf  # by time.monotonic; no size is started after it
    timeout: float = 20.0  # seconds after which a kernel counts as hung

    def run(self, search: Search, keep: int) -> None:
        for size in self.log.pending(search):
            if time.monotonic() > self.deadline:
                return
            label = f"{search.recipe.name} {size.m} x {size.n} x {size.k}"
            try:
                self._time(search, size, search.trials[size])
            except Lost as lost:
                self.tell(f"{label} could not be timed: {lost}")
            else:
                self.tell(f"{label}: {len(self.log.sound(search, size))} trials timed")
        while not self.log.pending(search) and (unchecked := unchecked_winners(search, self.log, keep)):
            if time.monotonic() > self.deadline + _GRACE_SECONDS:
                return
            kernels = [search.kernels[sha256] for sha256 in unchecked]
            self._record(search, self.worker.stream(check_winners, kernels, self.timeout, recipe=search.recipe))

    def _time(self, search: Search, size: Size, trials: Sequence[TuneTrial]) -> None:
        """Times all trials together, even those timed before, since times from one run compare best."""
        while sound := [trial for trial in trials if self.log.failure(trial.built) is None]:
            facts = self.worker.stream(time_trials, sound, size, self.method, self.timeout, recipe=search.recipe)
            try:
                if self._record(search, facts):
                    return
            except Lost as lost:
                if lost.step != TIMING:
                    raise
                # One of them crashed or hung the worker. Bisection finds it, and times the others on the way.
                binaries = list(dict.fromkeys(trial.built.sha256 for trial in sound))
                if len(binaries) == 1:
                    self._note(search, [(binaries[0], {"failure": f"while it was timed: {lost.reason}"})])
                    return
                for half in (binaries[::2], binaries[1::2]):
                    self._time(search, size, [trial for trial in sound if trial.built.sha256 in half])
                return

    def _record(self, search: Search, stream: Iterator[FactList]) -> bool:
        """Logs the stream. False if a binary crashed or hung the worker; any other loss of it is raised."""
        try:
            for facts in stream:
                self._note(search, facts)
        except Lost as lost:
            if lost.step not in search.kernels:
                raise
            self._note(search, [(lost.step, {"failure": lost.reason})])
            return False
        return True

    def _note(self, search: Search, facts: FactList) -> None:
        kernels = search.kernels
        self.log.add((kernels[sha256], fact) for sha256, fact in facts)
        for sha256, fact in facts:
            if "failure" in fact:
                self.tell(f"left out {kernels[sha256].name}: {fact['failure'].splitlines()[0]}")
