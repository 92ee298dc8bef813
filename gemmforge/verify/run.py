"""Verifies built kernels in worker processes, and records the evidence by each binary's hash."""

import contextlib
import dataclasses
import os
import queue
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..build import device
from ..build.builder import build_proxies, can_proxy
from ..build.files import digest
from ..build.function import binary_of
from ..build.options import Options
from ..build.progress import progress_bar
from ..build.results import Evidence
from ..build.store import Built, Failed, without_summary
from ..files import write_atomically
from .check_worker import CheckJob, CheckReport, CheckWorker, check_binary
from .worker import Lost, Worker

# They take turns on one GPU and each holds a context, so more would add little.
_MOST_GPU_WORKERS = 10
# Finding the case that crashed takes a rerun, and another crash. When many kernels crash, a few reruns tell enough.
_MOST_RERUNS = 4
_LOG_LINES = 30


@dataclass(frozen=True)
class Patience:
    """Time-outs, in seconds."""

    gpu: float = 15.0  # for all the cases of one binary
    simulator: float = 600.0  # for one case
    whole: float | None = None  # after this, what has not started fails as unverified


@dataclass(frozen=True)
class _VerifyTask:
    built: Built
    evidence: Evidence
    runs: Built  # itself, or its proxy

    @cached_property
    def check(self) -> Hashable:
        """Equal where one run serves both. The simulator reads only the source and the launch, whatever the target."""
        built = self.built
        if self.evidence != "simulated" or built.recipe.batch_invariant:
            return id(self)
        return built.recipe.name, built.results.subject, digest(without_summary(built.source.read_text("utf-8")))


def verify_kernels(
    kernels: Sequence[Built],
    options: Options,
    *,
    proxy: bool = True,
    simulate: bool = True,
    again: bool = True,
    patience: Patience = Patience(),
    on_failure: Callable[[Failed], None] = lambda failed: None,
) -> list[Failed]:
    """Each runs on the local GPU if that is its target, else there by proxy, else in the simulator.

    One that can run nowhere keeps the evidence it has. Unless `again`, so does one that has passed this check before.
    """
    every = _tasks(kernels, options, proxy, simulate)
    due = {id(task): task for task in every if again or not task.built.results.passed(task.evidence)}
    # The binaries of a batch-invariant recipe are compared with each other, so a new one brings the others back.
    compared = {task.built.recipe for task in due.values() if task.built.recipe.batch_invariant}
    tasks = [task for task in every if id(task) in due or task.built.recipe in compared]
    if not tasks:
        return []
    # Only a simulation of the same recipe can serve one that is due, so no other's files are read.
    simulated = {task.built.recipe.name for task in tasks if task.evidence == "simulated"}
    reports = {
        task.check: CheckReport(True, "", task.built.results.load(task.evidence) or {})
        for task in every
        if task.built.recipe.name in simulated and id(task) not in due and task.built.recipe not in compared
    }
    # A recipe's binaries go to one worker on a GPU, since they share their cases.
    batches: dict[object, list[_VerifyTask]] = {}
    for task in tasks:
        batches.setdefault(task.check if task.evidence == "simulated" else task.built.recipe, []).append(task)
    workers = options.jobs or len(os.sched_getaffinity(0))
    if not options.jobs and any(task.evidence != "simulated" for task in tasks):
        workers = min(workers, _MOST_GPU_WORKERS)

    with progress_bar("verify", len(tasks), options.progress) as advance:
        session = _Session(list(batches.values()), reports, patience, advance, on_failure)
        session.run(min(workers, len(batches)))
    return [session.failures[id(task)] for task in tasks if id(task) in session.failures]


def _tasks(kernels: Sequence[Built], options: Options, proxy: bool, simulate: bool) -> list[_VerifyTask]:
    host = device.local_target()
    proxies = {}
    if host and proxy:
        wanted = [built for built in kernels if can_proxy(built, host)]
        proxies = dict(zip(map(id, wanted), build_proxies(wanted, host, options), strict=True)) if wanted else {}
    tasks = []
    for built in kernels:
        if built.plan.target == host and device.loads(built.driver):
            tasks.append(_VerifyTask(built, "hardware", built))
        elif isinstance(stand_in := proxies.get(id(built)), Built) and device.loads(stand_in.driver):
            tasks.append(_VerifyTask(built, "proxy", stand_in))
        elif simulate and built.plan.backend == "gluon":
            tasks.append(_VerifyTask(built, "simulated", built))
    return tasks


class _Session:
    def __init__(
        self,
        batches: list[list[_VerifyTask]],
        reports: dict[Hashable, CheckReport],
        patience: Patience,
        advance: Callable[[], None],
        on_failure: Callable[[Failed], None],
    ) -> None:
        self.failures: dict[int, Failed] = {}
        self._reports = reports  # of the checks that have run
        self._pending: queue.SimpleQueue[list[_VerifyTask]] = queue.SimpleQueue()
        for batch in batches:
            self._pending.put(batch)
        self._patience, self._advance, self._on_failure = patience, advance, on_failure
        self._deadline = time.monotonic() + (float("inf") if patience.whole is None else patience.whole)
        self._reruns = threading.Semaphore(_MOST_RERUNS)
        self._lock = threading.Lock()
        self._stopping = False

    def run(self, count: int) -> None:
        with contextlib.ExitStack() as stack:
            logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            workers = [stack.enter_context(Worker(CheckWorker, logs / f"{index}.log")) for index in range(count)]
            threads = stack.enter_context(ThreadPoolExecutor(count))
            futures = []
            try:
                futures = [threads.submit(self._drain, worker) for worker in workers]
                for future in futures:
                    future.result()
            finally:
                self._stopping = True
                while wait(futures, timeout=0.05).not_done:  # repeatedly, since a worker may just be starting
                    for worker in workers:
                        worker.interrupt()

    def _drain(self, worker: Worker) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                for task in self._pending.get_nowait():
                    if task.check not in self._reports and time.monotonic() < self._deadline:
                        self._reports[task.check] = self._check(worker, task)
                    if self._stopping:
                        return
                    with self._lock:
                        self._record(task, self._reports.get(task.check))

    def _check(self, worker: Worker, task: _VerifyTask) -> CheckReport:
        simulated = task.evidence == "simulated"
        binary = dataclasses.replace(binary_of(task.runs), tuned=(), untried=False)
        if simulated:
            binary = dataclasses.replace(binary, image=task.runs.source.read_bytes())
        seconds = self._patience.simulator if simulated else self._patience.gpu
        plan = task.built.plan
        job = CheckJob(task.built.recipe, binary, plan.stages, simulated, seconds, simulated, plan.target.name)
        report = _report_on(job, worker)
        if report.crashed and not (job.careful or self._stopping) and self._reruns.acquire(blocking=False):
            second = _report_on(dataclasses.replace(job, careful=True), worker)
            return (
                CheckReport(False, f"{report.text}\nRun again case by case, it was {second.text}")
                if second.ok or second.unchecked
                else second
            )
        return report

    def _record(self, task: _VerifyTask, report: CheckReport | None) -> None:
        built, log = task.built, task.built.source.with_name("verify.log")
        self._advance()
        if report and report.ok:
            built.results.save(task.evidence, report.facts)
            log.unlink(missing_ok=True)
            return
        if report and report.unchecked:
            built.results.leave_open(task.evidence, report.text)
            log.unlink(missing_ok=True)
            return
        if report:
            built.results.refute(task.evidence, report.text)
            write_atomically(log, f"{built.name}\n{report.text}\n".encode())
            place = {"hardware": "on the GPU", "proxy": "by proxy", "simulated": "in the simulator"}[task.evidence]
            failed = Failed(built.recipe, built.plan, f"failed {place}\n  " + report.text.replace("\n", "\n  "), log)
            self._on_failure(failed)
        else:
            failed = Failed(built.recipe, built.plan, "not verified: the time allowed ran out")
        self.failures[id(task)] = failed


def _report_on(job: CheckJob, worker: Worker) -> CheckReport:
    assert worker.log
    worker.log.write_bytes(b"")
    try:
        report: CheckReport = worker.run(check_binary, job, recipe=job.recipe)
    except Lost as lost:
        log = worker.log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
        return CheckReport(False, "\n".join([f"{lost.step}: {lost.reason}", *log]), crashed=True)
    return report
