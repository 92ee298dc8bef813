"""Where jobs run: on this machine, or on a Dask cluster."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import BuildError

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 10
_Result = TypeVar("_Result")


class NoWorkerError(BuildError):
    """The cluster has no worker that could take the jobs."""


@contextlib.contextmanager
def executor(jobs: int | None = None, scheduler: str | None = None, resource: str | None = None) -> Iterator[Executor]:
    """On a cluster, `resource` keeps jobs to the workers that were started with it, such as those with one GPU."""
    with _cluster(scheduler, resource) if scheduler else _threads(jobs or default_jobs()) as pool:
        yield pool


def default_jobs() -> int:
    return len(os.sched_getaffinity(0))


@contextlib.contextmanager
def _threads(jobs: int) -> Iterator[Executor]:
    """Threads are enough: each only waits for a process."""
    pool = ThreadPoolExecutor(jobs)
    try:
        yield pool
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    pool.shutdown()


@contextlib.contextmanager
def _cluster(address: str, resource: str | None) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise BuildError("--scheduler needs Dask: install this package with its `cluster` extra.") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BuildError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        # A job that no worker can take would wait for ever.
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if not any(resource is None or resource in worker["resources"] for worker in workers):
            which = f' that was started with --resources "{resource}=1"' if resource else ""
            raise NoWorkerError(f"The Dask scheduler at {address} has no worker{which}.")
        yield _DaskExecutor(client, resource)


class _DaskExecutor(Executor):
    """Dask's own executor reads a job's status after its result, and fails the job if the worker died in between."""

    def __init__(self, client: "Client", resource: str | None) -> None:
        self._client = client
        self._resources = {resource: 1} if resource else None

    def submit(self, function: Callable[..., _Result], /, *arguments: Any, **keywords: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        future.set_running_or_notify_cancel()

        async def relay(job: object) -> None:
            try:
                future.set_result(await self._client.gather(job, asynchronous=True))
            except BaseException as error:  # whatever it is, or the caller would wait for ever
                future.set_exception(error)

        try:
            job = self._client.submit(function, *arguments, pure=False, resources=self._resources, **keywords)
            self._client.loop.add_callback(relay, job)
        except Exception as error:  # such as a scheduler that has gone
            future.set_exception(error)
        return future
