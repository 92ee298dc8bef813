"""The compile server: imports one compiler, which takes seconds, and then forks for each job.

    server -> supervisor, one a job: enforces the limits, keeps the log, and always answers
                -> compiler, in a process group of its own with the tools that it starts

A job arrives as a connection, passed over the control socket. When either closes, the work is stopped and its
folder removed, so nothing outlives a killed build. multiprocessing's own fork server would not do: it imports the
user's main script again, and cannot be started from a Dask worker.
"""

import contextlib
import importlib
import os
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path

from .job import CompileAttempt, CompileJob, CompileProduct, compile_here

_POLL_SECONDS = 0.1
_LOG_BYTES = 64 * 1024


def serve(control: socket.socket, driver: str, backend: str) -> None:
    importlib.import_module(driver).preload(backend)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # supervisors need no reaping
    lifeline, held = os.pipe()

    def answer() -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        control.close()
        os.close(held)
        with contextlib.suppress(EOFError, ConnectionError):
            connection.send(_supervise(connection.recv(), [connection.fileno(), lifeline]))

    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with Connection(descriptors[0]) as connection:
            _fork(answer)


def _supervise(job: CompileJob, hang_ups: list[int]) -> CompileAttempt:
    try:
        with tempfile.TemporaryDirectory(prefix="gemmforge-") as name:
            folder = Path(name)
            (folder / "log").touch()
            answers, theirs = Pipe(duplex=False)
            with theirs:
                pid = _fork(lambda: theirs.send(_compile(job, folder)))
            with contextlib.suppress(OSError):  # the child does the same: whichever comes first
                os.setpgid(pid, pid)
            result = _watch(pid, job, answers, hang_ups)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            status = os.waitpid(pid, 0)[1]
            log = _tail(folder / "log").replace(name + os.sep, "")
    except OSError as error:
        return CompileAttempt(problem=f"the compiler could not be run: {error}")
    return (
        CompileAttempt(result, log=log)
        if isinstance(result, CompileProduct)
        else CompileAttempt(None, result or _death(status), log)
    )


def _compile(job: CompileJob, folder: Path) -> CompileProduct | str:
    os.setpgid(0, 0)
    log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)  # some errors appear only here
    os.chdir(folder)
    tempfile.tempdir = str(folder)
    os.environ.update(TMPDIR=str(folder), TRITON_CACHE_DIR=str(folder / "triton"), CUTE_DSL_CACHE_DIR=str(folder))
    try:
        return compile_here(job, folder)
    except Exception as error:
        with contextlib.suppress(OSError):  # the error may be a full disk
            traceback.print_exc()
        return f"it did not compile: {_headline(error)}".replace(str(folder) + os.sep, "")


def _watch(pid: int, job: CompileJob, answers: Connection, hang_ups: list[int]) -> CompileProduct | str | None:
    """The compiler's answer, or the reason to stop it, or None if it died."""
    deadline = time.monotonic() + job.limits.wall_seconds
    while True:
        # A process that the compiler forked may hold the pipe open after its death.
        dead = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ready = wait([answers, *hang_ups], _POLL_SECONDS)
        if answers in ready:
            try:
                return answers.recv()
            except (EOFError, OSError):
                return None
        if dead:
            return None
        if ready:
            return "the build was stopped"
        if time.monotonic() > deadline:
            return f"the compiler hung, and was stopped after {job.limits.wall_seconds:g} s"
        seconds, resident_bytes = _usage(pid)
        if seconds > job.limits.seconds:
            return f"the compiler was stopped after {job.limits.seconds:g} s of CPU time"
        if resident_bytes > job.limits.memory_bytes:
            return f"the compiler was stopped for using over {job.limits.memory_bytes / 1e9:g} GB of memory"


def _death(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    return f"the compiler died of {signal.Signals(-code).name}" if code < 0 else f"the compiler exited with {code}"


def _usage(pid: int) -> tuple[float, int]:
    """The CPU seconds and resident bytes of a process and all that it started. Those that have ended count for time."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return 0, 0
    usages = [(sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK"), int(fields[21]) * os.sysconf("SC_PAGE_SIZE"))]
    with contextlib.suppress(OSError):
        usages += map(_usage, map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return sum(seconds for seconds, _ in usages), sum(resident for _, resident in usages)


def _headline(error: BaseException) -> str:
    """Compilers wrap the error that says what is wrong in others that say where."""
    while error.__cause__:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines)[:300]}"


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LOG_BYTES))
        return file.read().decode(errors="replace")


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    code = 1
    try:
        work()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], sys.argv[3])
    os._exit(0)  # the compilers' own clean-up is slow and noisy
