"""A process for work on the GPU. A kernel that faults or hangs takes the process with it, and nothing else."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from ..epilogue.ir import in_order
from ..recipe.model import Recipe

_START_SECONDS = 300.0

Task = Callable[..., Iterator[Any]]


@dataclass(frozen=True)
class Step:
    """What a task is about to do, and how long that may take. The last one gets the blame if the process is lost."""

    name: str
    seconds: float = 120.0


class Lost(Exception):
    def __init__(self, step: str, reason: str) -> None:
        super().__init__(f"{reason} (during: {step})")
        self.step = step
        self.reason = reason


class Worker:
    """Runs tasks one at a time, in a process that is started again whenever it is lost."""

    def __init__(self, open_machine: Callable[[], Any]) -> None:
        self._open_machine = open_machine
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

        Name the `recipe` that the arguments hold: its nodes go first, or pickle would recurse down a long epilogue.
        """
        nodes = in_order(recipe.program.results.values()) if recipe else []
        message = pickle.dumps((nodes, task, arguments))
        step = Step("starting", _START_SECONDS)
        try:
            self._start()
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
            reason = "its process died"
        self.stop()
        raise Lost(step.name, reason)

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join(30)
            self._pipe.close()
            self._process = None

    def _start(self) -> None:
        if self._process is None:
            # The server has done the imports and never touched the GPU, so its forks start at once.
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["torch", f"{__package__}.run"])
            self._pipe, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, self._open_machine), daemon=True)
            process.start()
            theirs.close()
            self._process = process


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:600]}"


def _serve(pipe: Connection, open_machine: Callable[[], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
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
        pipe.send(("error", describe_error(error)))


def _die_with_parent() -> None:
    """Or a hung kernel would hold the GPU after its parent was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)
