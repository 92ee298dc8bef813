"""What an executor runs, in a thread of this process or of a Dask worker: hand a job to a warm compile server."""

import atexit
import contextlib
import dataclasses
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection

from ..paths import python_path
from . import toolchain
from .job import CompileAttempt, CompileJob

_IDLE_SECONDS = 30  # then a server gives its memory back
_START_SECONDS = 300
# These would change binaries without changing their keys.
_COMPILER_SETTINGS = ("TRITON_", "CUTE_DSL_", "MLIR_", "LLVM_", "NVPTX_", "AMDGCN_", "PTXAS_", "DISABLE_PTXAS")
_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "OMP_NUM_THREADS": "1",  # a fork keeps no threads
    "OPENBLAS_NUM_THREADS": "1",
    "TRITON_DISABLE_LINE_INFO": "1",  # line tables hold the source's path and double a binary's size
    "TRITON_DUMP_PTXAS_LOG": "1",  # it says why a gate objects
    "TRITON_DEFAULT_FP_FUSION": "1",
    "NO_COLOR": "1",
}


def run_job(job: CompileJob) -> CompileAttempt:
    backend = job.plan.backend
    version = toolchain.version_for(job.plan)
    if version is None or job.compiler not in (None, version):
        compiler = toolchain.COMPILERS[backend]
        wanted = f"{compiler.distribution} {job.compiler}" if job.compiler else compiler.requirement
        return CompileAttempt(
            problem=f"it needs {wanted}, and the worker has {version or compiler.installed or 'none'}"
        )
    if job.driver_digest != toolchain.driver_digest():
        return CompileAttempt(problem="the worker has another version of gemmforge")
    with _server_for(job.driver, backend) as server:
        return dataclasses.replace(server.run(job), compiler=version)


def stop_servers() -> None:
    """Jobs that are under way end at once, as failures."""
    with _lock:
        while _servers:
            _servers.popitem()[1].stop()


class _Server:
    def __init__(self, driver: str, backend: str) -> None:
        self.users = 0
        self.timer: threading.Timer | None = None
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.control, theirs = socket.socketpair()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_COMPILER_SETTINGS)}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.server", str(theirs.fileno()), driver, backend],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                env={**inherited, **_ENVIRONMENT, "PYTHONPATH": python_path()},
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # so that a signal to the build leaves supervisors to clean up
            )

    def run(self, job: CompileJob) -> CompileAttempt:
        ours, theirs = socket.socketpair()
        with Connection(ours.detach()) as connection:
            try:
                with theirs:
                    socket.send_fds(self.control, [b"j"], [theirs.fileno()])
                connection.send(job)
                if connection.poll(_START_SECONDS + job.limits.wall_seconds):
                    return connection.recv()
                problem = "the compile server did not answer"
                self.process.kill()
            except (OSError, EOFError):
                problem = "the compile server stopped"
        log = os.pread(self.log.fileno(), 1 << 16, 0).decode(errors="replace")
        return CompileAttempt(problem=": ".join([problem, *log.strip().splitlines()[-1:]]), log=log)

    def stop(self) -> None:
        self.control.close()
        self.process.kill()
        self.process.wait()

    def __del__(self) -> None:
        if hasattr(self, "log"):
            self.log.close()


_lock = threading.Lock()
_servers: dict[tuple[str, str], _Server] = {}


@contextlib.contextmanager
def _server_for(driver: str, backend: str) -> Iterator[_Server]:
    key = (driver, backend)

    def stop_if_idle() -> None:
        with _lock:
            if _servers.get(key) is server and not server.users:
                _servers.pop(key).stop()

    with _lock:
        if key in _servers and _servers[key].process.poll() is not None:
            _servers.pop(key).stop()
        if key not in _servers:
            _servers[key] = _Server(driver, backend)
        server = _servers[key]
        server.users += 1
        if server.timer:
            server.timer.cancel()
    try:
        yield server
    finally:
        with _lock:
            server.users -= 1
            if not server.users:
                server.timer = threading.Timer(_IDLE_SECONDS, stop_if_idle)
                server.timer.daemon = True
                server.timer.start()


def _disown_servers() -> None:
    """A forked child must neither stop its parent's servers nor keep them alive."""
    global _lock
    _lock = threading.Lock()
    while _servers:
        _servers.popitem()[1].control.close()


atexit.register(stop_servers)
os.register_at_fork(after_in_child=_disown_servers)
