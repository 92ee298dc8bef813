"""Times searches on a cluster's GPU workers, one job a search. A job carries its binaries and returns lines of the log.

A job runs in a process of its own, since a Dask worker is a daemon, which may have no `multiprocessing`
children.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..build.files import digest, sha256
from ..build.store import Built
from ..epilogue.ir import in_order
from ..paths import PACKAGE, RECIPES, python_path
from ..runtime.dispatch import Work
from .log import Fact, Log, logged_gpus
from .search import Search, TuneTrial

if TYPE_CHECKING:
    from ..bench.machine import Machine


@dataclass(frozen=True)
class Settings:
    open_machine: Callable[[], "Machine"]
    keep: int
    seconds: float  # for each trial
    until: float  # by time.time, which hosts share; no size is started after it


@dataclass
class TuneReport:
    gpu: str = ""
    lines: list[Fact] = field(default_factory=list)  # the new ones
    messages: list[str] = field(default_factory=list)


class Logs:
    """One for each GPU model, since the workers of one target may have several."""

    def __init__(self, out: Path, resume: bool) -> None:
        self._out, self._resume = out, resume
        self.by_gpu = {gpu: Log(out, gpu) for gpu in logged_gpus(out)} if resume else {}

    def known(self, search: Search) -> list[Fact]:
        kernels = search.kernels
        return [line for log in self.by_gpu.values() for line in log.lines if line["sha256"] in kernels]

    def of(self, gpu: str) -> Log:
        if gpu not in self.by_gpu:
            self.by_gpu[gpu] = Log(self._out, gpu, self._resume)
        return self.by_gpu[gpu]


def time_searches(
    pool: Executor, searches: Sequence[Search], settings: Settings, logs: Logs, tell: Callable[[str], None]
) -> Iterator[tuple[Search, Log]]:
    """Gives each search as its job ends, with the log that holds its timings."""
    software, futures = _software(), {}
    for search in searches:
        # The IR nodes are pickled first, or a long epilogue recurses too deep.
        nodes = in_order(search.recipe.program.results.values())
        images = {key: built.image for key, built in search.kernels.items()}
        job = pickle.dumps((nodes, replace(search, failures=[]), images, logs.known(search), settings))
        futures[pool.submit(run_job, software, job)] = search
    for future in as_completed(futures):
        search = futures[future]
        try:
            report = future.result()
        except Exception as error:  # such as a cluster that lost its workers
            report = TuneReport(messages=[f"its job was lost: {type(error).__name__}: {error}"])
        for message in report.messages:
            tell(message if report.gpu else f"{search.recipe.name} was not timed: {message}")
        if report.gpu:
            logs.of(report.gpu).extend(report.lines)
            yield search, logs.of(report.gpu)


def run_job(software: str, job: bytes) -> TuneReport:
    if software != _software():
        return TuneReport(messages=["the worker has another version of gemmforge"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job").write_bytes(job)
        command = [sys.executable, "-P", "-c", f"import {__name__} as job; job.main()", name]
        environment = {**os.environ, "PYTHONPATH": python_path()}
        with (
            (folder / "errors").open("wb") as errors,
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors, env=environment) as process,
        ):
            status = process.wait()
        if status:
            last = (folder / "errors").read_text(errors="replace").strip().splitlines()[-1:]
            return TuneReport(messages=[": ".join([f"its process ended with status {status}", *last])])
        return pickle.loads((folder / "report").read_bytes())


def main() -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    folder = Path(sys.argv[1])
    _, search, images, known, settings = pickle.loads((folder / "job").read_bytes())
    report = _tune(_unpacked(search, images, folder), known, settings, folder)
    (folder / "report").write_bytes(pickle.dumps(report))


def _tune(search: Search, known: Sequence[Fact], settings: Settings, folder: Path) -> TuneReport:
    from ..bench.timing import Method
    from ..verify.worker import Lost, Worker
    from .run import Tuner

    report = TuneReport()
    with Worker(settings.open_machine) as worker:
        try:
            report.gpu = worker.run(_model, next(iter(search.kernels.values())), recipe=search.recipe)
        except Lost as lost:
            return TuneReport(messages=[f"the worker's GPU cannot be used: {lost.reason}"])
        log = Log(folder, report.gpu)
        log.extend([line for line in known if line["gpu"] == report.gpu])
        old, deadline = len(log.lines), settings.until - time.time() + time.monotonic()
        try:
            Tuner(worker, log, Method(settings.seconds), report.messages.append, deadline).run(search, settings.keep)
        except Lost as lost:
            report.messages.append(f"{search.recipe.name} was cut short: {lost}")
    report.lines = log.lines[old:]
    return report


def _model(machine: "Machine", built: Built) -> Iterator[str]:
    """Raises on a worker whose label is not its GPU's target, where every binary would be logged as failed."""
    machine.function([built]).choose(Work(1, 1, 1), machine.device)
    yield machine.gpu


def _unpacked(search: Search, images: dict[str, bytes], folder: Path) -> Search:
    kernels = {}
    for key, built in search.kernels.items():
        (folder / key).write_bytes(images[key])
        kernels[key] = replace(built, binary=folder / key, results=replace(built.results, folder=folder / "results"))
    trials = {
        size: [TuneTrial(kernels[trial.built.sha256], trial.splits) for trial in own]
        for size, own in search.trials.items()
    }
    return replace(search, trials=trials)


def _software() -> str:
    """A hash of all of gemmforge's code, since the runtime and the verifier affect a timing too."""
    files = [path for path in PACKAGE.rglob("*.py") if RECIPES not in path.parents]  # only an install has those here
    return digest({str(path.relative_to(PACKAGE)): sha256(path.read_bytes()) for path in files})


def _die_with_parent() -> None:
    """Without this, a killed worker's job would go on using the GPU."""
    with contextlib.suppress(OSError):
        os.read(0, 1)
    os._exit(1)
