"""Checks one binary at a time, on the GPU or in the simulator. Runs in a worker."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..recipe.model import Recipe
from ..recipe.serial import fingerprint
from ..recipe.signature import signature_of
from ..runtime.binary import Binary
from ..runtime.function import Function
from ..simulator import SimulationError, function_over
from .cases import Effort
from .check import Checker
from .invariance import InvarianceChecker
from .worker import Step, begin


@dataclass(frozen=True)
class CheckJob:
    recipe: Recipe
    binary: Binary
    stages: int
    simulated: bool
    seconds: float  # how long the worker may be silent once it launches kernels
    careful: bool  # wait for each case, to tell which one faults
    target: str = ""  # that it was planned for, which a proxy's binary does not tell


@dataclass(frozen=True)
class CheckReport:
    ok: bool
    text: str
    facts: dict[str, Any] = field(default_factory=dict)
    crashed: bool = False
    unchecked: bool = False  # nothing was wrong, but too little was bounded to say that it is right


class CheckWorker:
    """The state of a `Worker` process that verifies. It keeps the last recipe's cases for that recipe's next binary."""

    gpu = "cuda:0"
    gpu_effort: Effort = "quick"

    def __init__(self) -> None:
        torch.set_num_threads(1)  # there is a worker for each core
        self._checkers: dict[tuple[str, str, bool], Checker] = {}
        self._invariance: dict[tuple[Checker, str, str], InvarianceChecker] = {}

    def checker(self, job: CheckJob) -> Checker:
        subject = (job.recipe.name, fingerprint(job.recipe), job.simulated)
        if subject not in self._checkers:
            self._checkers = {subject: Checker(job.recipe, "cpu" if job.simulated else self.gpu)}
            self._invariance.clear()
        return self._checkers[subject]

    def invariance_checker(self, job: CheckJob, effort: Effort) -> InvarianceChecker:
        checker = self.checker(job)
        peers = (checker, job.target, job.binary.backend)
        if peers not in self._invariance:
            self._invariance[peers] = InvarianceChecker(job.recipe, checker.device, effort)
        return self._invariance[peers]

    def function(self, job: CheckJob) -> Function:
        if job.simulated:
            return function_over(job.recipe, [job.binary])
        return Function(signature_of(job.recipe), [job.binary])

    def gpu_name(self) -> str:
        return torch.cuda.get_device_name(self.gpu)


def check_binary(worker: CheckWorker, job: CheckJob) -> Iterator[CheckReport]:
    def announce(case: str) -> None:
        begin(Step(case, job.seconds))

    checker, launch = worker.checker(job), job.binary.launch
    effort = "tiny" if job.simulated else worker.gpu_effort
    checker.prepare(launch, effort, job.stages)
    try:
        function = worker.function(job)
        announce("its cases")
        verdict = checker.check(function, launch, effort, job.stages, announce if job.careful else None)
        if job.recipe.batch_invariant and not verdict.failures:
            announce("batch invariance")
            verdict.failures += worker.invariance_checker(job, effort).check(function, launch)
    except SimulationError as error:
        yield CheckReport(False, "\n".join([str(error), *getattr(error, "__notes__", [])]))
        return
    device = "the CPU simulator" if job.simulated else worker.gpu_name()
    facts: dict[str, Any] = {
        "calls": len(verdict.passed),
        "elements": verdict.elements,
        "unbounded": round(verdict.unbounded, 6),
    }
    facts = {"device": device, "torch": str(torch.__version__), **facts}
    yield CheckReport(verdict.ok, str(verdict), facts, unchecked=not (verdict.ok or verdict.failures))
