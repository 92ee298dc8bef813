"""Runs benchmarks. Each row is saved as it comes, and a crash in one does not lose the others."""

import contextlib
import datetime
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ..verify.worker import Lost, Step, Worker
from .host import measure_host
from .machine import Machine
from .measure import BenchTask
from .results import OURS, Result, Row
from .timing import Method

_MOST_COMPILERS = 12  # each holds a context and one set of arguments on the GPU
_SHARED_STEPS = ("starting", "preparing", "timing")


class Bench:
    """A context manager. Entering it starts the worker, and raises Lost if that cannot use the GPU."""

    def __init__(self, method: Method, command: str, open_machine: Callable[[], Machine] = Machine) -> None:
        self._method, self._command, self._open_machine = method, command, open_machine
        self._worker = Worker(open_machine)

    def __enter__(self) -> "Bench":
        date = datetime.date.today().isoformat()
        self.result = Result(self._worker.run(facts), self._method.regime, self._method.seconds, self._command, date)
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()

    def precompile(self, tasks: Sequence[BenchTask], jobs: int | None = None) -> None:
        """Do `torch.compile`'s work for all rows side by side. What fails here fails again in its row."""
        wanted = [task for task in tasks if task.pytorch and not task.host]
        count = min(jobs or os.cpu_count() or 1, _MOST_COMPILERS, len(wanted))

        def compile_share(share: Sequence[BenchTask]) -> None:
            with Worker(self._open_machine) as worker:
                for task in share:
                    with contextlib.suppress(Lost):
                        worker.run(precompile, task, recipe=task.recipe)

        if count > 1:
            with ThreadPoolExecutor(count) as pool:
                list(pool.map(compile_share, [wanted[first::count] for first in range(count)]))

    def measure_all(
        self, tasks: Sequence[BenchTask], path: Path, deadline: float, jobs: int | None = None
    ) -> Iterator[Row]:
        """Adds each row to the result, which is saved at `path`. Only the first is started after the deadline."""
        self.precompile(tasks, jobs)
        for done, task in enumerate(tasks):
            if done and time.monotonic() > deadline:
                return
            self.result.rows.append(self.measure(task))
            self.result.save(path)
            yield self.result.rows[-1]

    def measure(self, task: BenchTask) -> Row:
        """A contender that takes the worker down is left out, and the row is measured again without it."""
        while True:
            try:
                row: Row = self._worker.run(measure, task, self._method, recipe=task.recipe)
            except Lost as lost:
                if task.host or lost.step in _SHARED_STEPS or lost.step in task.failures:
                    return replace(task.row(), failures={OURS: str(lost), **task.failures})
                task = replace(task, failures={**task.failures, lost.step: lost.reason})
                continue
            if row.failures.keys() - task.failures.keys() - {"quack"}:
                self._worker.stop()  # a wrong kernel or a broken capture may have corrupted the process
            return row


def measure(machine: Machine, task: BenchTask, method: Method) -> Iterator[Step | Row]:
    return measure_host(machine, task, method) if task.host else task.measure(machine, method)


def precompile(machine: Machine, task: BenchTask) -> Iterator[Step]:
    return task.precompile(machine)


def facts(machine: Machine) -> Iterator[Step | dict[str, str]]:
    yield machine.facts()
