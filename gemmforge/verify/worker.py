"""A process that runs kernels. One that faults or hangs takes the process with it, and nothing else."""

import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from ..epilogue.ir import in_order
from ..recipe.model import Recipe

_START_SECONDS = 300.0  # for importing torch, and for what a task does before its first step
_EXIT_SECONDS = 30.0

Task = Callable[..., Iterator[Any]]

_to_parent: Connection  # in a worker's own process


@dataclass(frozen=True)
class Step:
    """What a task is about to do, and how long that may take. If the process is lost, the last step is reported."""

    name: str
    seconds: float = 120.0


class Lost(Exception):
    def __init__(self, step: str, reason: str) -> None:
        super().__init__(f"{reason} (during: {step})")
        self.step = step
        self.reason = reason


class Worker:
    """Runs tasks one at a time, in a process that is started again whenever it is lost."""

    def __init__(self, open_machine: Callable[[], Any], log: Path | None = None) -> None:
        """With a `log`, what the process prints goes there, as do its tracebacks."""
        self._open_machine, self.log = open_machine, log
        self._process: Any = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def run(self, task: Task, *arguments: Any, recipe: Recipe | None = None) -> Any:
        """The last value that `stream` gives."""
        return [None, *self.stream(task, *arguments, recipe=recipe)][-1]

    def stream(self, task: Task, *arguments: Any, recipe: Recipe | None = None) -> Iterator[Any]:
        """What `task(machine, *arguments)` yields, its steps aside. Read it to the end. Raises Lost.

        Pass the `recipe` that the arguments hold: its IR nodes are pickled first, or a long epilogue recurses too deep.
        """
        nodes = in_order(recipe.program.results.values()) if recipe else []
        message = pickle.dumps((nodes, task, arguments))
        step = Step("starting", _START_SECONDS)
        try:
            self._start(task)
            self._pipe.send_bytes(message)
            while self._pipe.poll(step.seconds):
                kind, value = self._pipe.recv()
                if kind == "done":
                    return
                if kind == "error":
                    reason = value
                    break
                if isinstance(value, Step):
                    step = value
                else:
                    yield value
            else:
                reason = f"it hung for {step.seconds:g} s"
        except (EOFError, OSError):
            reason = self._cause_of_death()
        self.stop()
        raise Lost(step.name, reason)

    def interrupt(self) -> None:
        """For another thread. The task that is under way is lost at once."""
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join(_EXIT_SECONDS)
            self._pipe.close()
            self._process = None

    def _start(self, task: Task) -> None:
        if self._process is None:
            # The server has done the imports and never touched the GPU, so its forks start at once.
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["torch", task.__module__])
            self._pipe, theirs = context.Pipe()
            with theirs:
                process = context.Process(target=_serve, args=(theirs, self._open_machine, self.log), daemon=True)
                process.start()
            self._process = process

    def _cause_of_death(self) -> str:
        if self._process is None:
            return "its process could not be started"
        self._process.join(_EXIT_SECONDS)
        status = self._process.exitcode or 0
        return "its process died" + (f" of {signal.strsignal(-status)}" if status < 0 else "")


def begin(step: Step) -> None:
    """The same as yielding the step, for a task's callbacks."""
    _to_parent.send(("value", step))


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:600]}"


def _serve(pipe: Connection, open_machine: Callable[[], Any], log: Path | None) -> None:
    global _to_parent
    _to_parent = pipe
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    # Locks made under another method, as by torch.compile, are reported as leaks when this process is killed.
    multiprocessing.set_start_method("fork", force=True)
    if log:
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
        faulthandler.enable()
    os.dup2(2, 1)  # standard output may be carrying JSON
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        machine = open_machine()
        while True:
            _, task, arguments = pipe.recv()
            for value in task(machine, *arguments):
                pipe.send(("value", value))
            pipe.send(("done", None))
    except EOFError:
        pass
    except Exception as error:
        if log:
            print(traceback.format_exc(), end="", file=sys.stderr, flush=True)
        pipe.send(("error", describe_error(error)))


def _die_with_parent() -> None:
    """Without this, a hung kernel would hold the GPU after its parent was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)
