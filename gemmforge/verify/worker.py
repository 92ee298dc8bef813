"""The process that runs binaries, so that one which faults or hangs takes nothing else with it.

It imports torch once and forks a child to do the work. When that child dies, the next costs only a GPU context.
"""

import os
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch

from ..recipe.serial import from_json
from ..recipe.signature import signature_of
from ..runtime.function import Function
from .check import Checker
from .lane import Job, Message, Report


def main(connection: Connection) -> None:
    while True:
        child = os.fork()
        if not child:
            try:
                _serve(connection)
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stderr.flush()
                os._exit(1)  # a context that has faulted may not shut down
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        connection.send(Message("died", status))


def _serve(connection: Connection) -> None:
    connection.send(Message("ready", os.getpid()))
    checker, subject = None, None
    while True:
        job: Job = connection.recv()
        if checker is None or subject != (job.recipe, job.simulated):
            checker = Checker(from_json(job.recipe), "cpu" if job.simulated else "cuda:0")
            subject = (job.recipe, job.simulated)
        connection.send(Message("done", _check(job, checker, connection)))


def _check(job: Job, checker: Checker, connection: Connection) -> Report:
    def announce(case: str) -> None:
        connection.send(Message("running", case))

    launch = job.binary.launch
    checker.prepare(launch, job.effort, job.stages)
    if not job.simulated:
        function = Function(signature_of(checker.recipe), [job.binary])
        device = torch.cuda.get_device_name(checker.device)
        announce("")
        return _report(checker, function, job, announce if job.careful else None, device)

    from ..simulator import SimulationError, function_over

    try:
        return _report(checker, function_over(checker.recipe, [job.binary]), job, announce, "the CPU simulator")
    except SimulationError as error:
        return Report(False, "\n".join([str(error), *error.__notes__]))


def _report(
    checker: Checker, function: Function, job: Job, announce: Callable[[str], None] | None, device: str
) -> Report:
    verdict = checker.check(function, job.binary.launch, job.effort, job.stages, announce)
    facts = {"calls": len(verdict.passed), "elements": verdict.elements, "unbounded": round(verdict.unbounded, 6)}
    return Report(verdict.ok, str(verdict), {"device": device, "torch": str(torch.__version__), **facts})


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
