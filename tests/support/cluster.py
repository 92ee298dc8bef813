"""A real Dask scheduler and two workers, on loopback. As a script: tunes, and builds a wheel, on them.

Dask may look for this host's address by opening a socket toward a public one, so this runs only in a network
namespace that has nothing but loopback.
"""

import asyncio
import contextlib
import fcntl
import json
import socket
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

from tests.support.fake_toolchain import COMMAND, write_recipe
from tests.support.waiting import wait_until

ISOLATED = ["unshare", "--map-root-user", "--net"]
ADDRESS = "tcp://127.0.0.1:8786"
_SET_INTERFACE_FLAGS, _UP_AND_RUNNING = 0x8914, 0x41


def can_isolate():
    try:
        return subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def cluster(folder):
    """Gives the scheduler's process and the workers'. Each worker has its own folder; the second has the resource."""
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP_AND_RUNNING))
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with contextlib.ExitStack() as stack:

        def start(module, name, *arguments):
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            command = [sys.executable, "-m", f"distributed.cli.{module}", *common, *arguments]
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)
            return process

        scheduler = start("dask_scheduler", "scheduler")
        worker = [ADDRESS, "--nthreads", "1", "--no-nanny"]
        workers = [
            start("dask_worker", name, *worker, "--name", name, "--local-directory", folder / name, *labels)
            for name, labels in {"plain": [], "hopper": ["--resources", "sm_90a=1"]}.items()
        ]
        wait_until(lambda: (folder / "scheduler.log").read_text().count("Starting worker compute stream") == 2)
        yield scheduler, workers


def tune(folder):
    """From a host with no GPU. The labelled worker's is a fake one."""
    import pytest
    from click.testing import CliRunner

    from gemmforge.cli import main
    from tests.support import fake_machine
    from tests.support.fake_toolchain import FakeToolchain

    recipe = write_recipe(folder, shapes="[{m: 16, n: 32, k: 64}]")
    with pytest.MonkeyPatch.context() as patch:
        toolchain = FakeToolchain(patch.setattr)
        plans = [fake_machine.plan(16, stages, "gluon") for stages in (4, fake_machine.WRONG)]
        fake_machine.install(toolchain, patch, proposals=plans)
        toolchain.local = None
        arguments = [recipe, "--out", folder / "out", "--backend", "gluon", "--seconds", 0.001, "--scheduler", ADDRESS]
        done = CliRunner().invoke(main, ["tune", "--json", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return {"messages": done.stderr, **json.loads(done.stdout)}


def outcome(future):
    try:
        return future.result(60)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def dying_as_it_answers(worker):
    """The news of the worker's death overtakes its answer, as it may on a busy host."""
    from distributed import Client

    fetch = Client._gather_remote

    async def overtaken(client, *arguments):
        response = await fetch(client, *arguments)
        worker.kill()
        while any(client.futures[key].status != "lost" for key in response["data"]):
            await asyncio.sleep(0.01)
        return response

    with mock.patch.object(Client, "_gather_remote", overtaken):
        yield
    worker.wait(60)


def main(folder):
    from distributed import get_worker

    from gemmforge.build.executors import executor
    from gemmforge.errors import BuildError

    for number in range(4):
        write_recipe(folder / "recipes", f"r{number}", doc=f"touch {folder}/started sleep 0.3")

    def build(out, *more):
        arguments = ["wheel", folder / "recipes", "--out", folder / out, "--backend", "gluon", "--name", "mine"]
        arguments += ["--json", *more]
        return subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE)

    def result_of(process):
        printed = process.communicate()[0]
        assert process.returncode == 0, "the build failed, and said why above"
        return json.loads(printed)

    report = {}
    with cluster(folder) as (scheduler, workers):
        with executor(scheduler=ADDRESS, resource="sm_90a") as pool:
            report["labelled"] = list(pool.map(lambda _: get_worker().name, range(4)))
            report["raised"] = outcome(pool.submit(int, "seven"))
        try:
            with executor(scheduler=ADDRESS, resource="gfx950"):
                pass
        except BuildError as error:
            report["unlabelled"] = str(error)

        report["tuned"] = [tune(folder / "tuned") for _ in range(2)]
        remote = build("remote", "--scheduler", ADDRESS)
        wait_until(lambda: len(list(folder.glob("started.*"))) >= 3)
        workers[0].kill()
        report["remote"] = result_of(remote)
        with executor(scheduler=ADDRESS) as pool:
            with dying_as_it_answers(workers[1]):
                report["overtaken"] = outcome(pool.submit(abs, -7))
            stranded = pool.submit(abs, -7)
            scheduler.kill()
            report["stranded"] = outcome(stranded)
    report["local"] = result_of(build("local"))
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
