"""The near side of one worker process: it sends jobs, and outlives the faults and hangs that they cause."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..runtime.binary import Binary
from .cases import Effort

_WORKER = f"{__package__}.worker"
_SETUP_SECONDS = 300.0  # for importing torch, or for making a binary's cases
_LOG_LINES = 30


@dataclass(frozen=True)
class Job:
    recipe: dict[str, Any]  # as JSON, since pickle would recurse along a long epilogue
    binary: Binary
    stages: int
    simulated: bool
    careful: bool = False  # wait for each case, to tell which one faults

    @property
    def effort(self) -> Effort:
        return "tiny" if self.simulated else "quick"


@dataclass(frozen=True)
class Report:
    ok: bool
    text: str
    facts: dict[str, Any] = field(default_factory=dict)
    crashed: bool = False


class Message(NamedTuple):
    kind: Literal["ready", "running", "done", "died"]
    content: Any  # the child's pid; the case; a Report; the child's exit status


class Lane(contextlib.AbstractContextManager["Lane"]):
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._child: int | None = None
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed on exit)

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._log.close()

    def run(self, job: Job, seconds: float) -> Report:
        """`seconds` is how long the worker may be silent once it launches kernels."""
        self._log.truncate(0)
        case, limit = "", _SETUP_SECONDS
        try:
            if self._process is None:
                self._start()
            if self._child is None:
                self._child = self._receive(limit).content
            self._connection.send(job)
            while (message := self._receive(limit)).kind == "running":
                case, limit = message.content, seconds
            if message.kind == "done":
                return message.content
            self._child, status = None, message.content
            problem = "it raised an error" if status >= 0 else f"its process died of {signal.strsignal(-status)}"
        except TimeoutError:
            problem = f"it hung: no answer within {limit:g} s"
            self._end_child()
        except (EOFError, OSError):
            problem = "its worker process ended"
            self.stop()
        self._log.seek(0)
        log = self._log.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
        return Report(False, "\n".join([f"{case}: {problem}" if case else problem, *log]), crashed=True)

    def stop(self) -> None:
        process, self._process, self._child = self._process, None, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _start(self) -> None:
        self._connection, far = multiprocessing.Pipe()
        paths = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
        with far:
            self._process = subprocess.Popen(
                [sys.executable, "-X", "faulthandler", "-m", _WORKER, str(far.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[far.fileno()],
                env={**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(paths)},
                process_group=0,
            )

    def _receive(self, seconds: float) -> Message:
        if not self._connection.poll(seconds):
            raise TimeoutError
        return self._connection.recv()

    def _end_child(self) -> None:
        """Keeps the worker, and the torch that it has imported, if it sees its child go."""
        child, self._child = self._child, None
        with contextlib.suppress(EOFError, OSError):
            if child:
                os.kill(child, signal.SIGKILL)
                if self._receive(_SETUP_SECONDS).kind == "died":
                    return
        self.stop()
