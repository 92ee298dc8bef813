"""Builds that run at once, are killed, or meet a full disk."""

import json
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.fake_toolchain import COMMAND, ROOT, write_recipe
from tests.support.waiting import alive, wait_until


def start(tmp_path, *arguments, **options):
    command = [*COMMAND, "build", tmp_path / "recipes", "--out", tmp_path / "out", "--backend", "gluon", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*command, *arguments], cwd=ROOT, text=True, **pipes, **options)


def finish(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return json.loads(output)["kernels"]


def leftovers(tmp_path):
    return [path for path in (tmp_path / "out").rglob(".*") if path.name != ".lock"]


def test_eight_builds_share_one_empty_cache(tmp_path):
    for number in range(3):
        write_recipe(tmp_path / "recipes", f"r{number}", doc="sleep 0.1")
    results = [finish(process) for process in [start(tmp_path) for _ in range(8)]]
    assert len({tuple((entry["binary"], entry["sha256"]) for entry in kernels) for kernels in results}) == 1
    assert [entry["cached"] for entry in finish(start(tmp_path))] == [True] * 6
    assert not leftovers(tmp_path)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_build_leaves_no_process_or_lock_and_keeps_its_work(tmp_path, how):
    write_recipe(tmp_path / "recipes", "early")
    write_recipe(tmp_path / "recipes", "late", doc=f"touch {tmp_path}/started sleep 100")
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    process = start(tmp_path, "--jobs", "1", start_new_session=True, **interruptible)
    wait_until(lambda: len(list(tmp_path.glob("out/kernels/early/*"))) == 2)
    marker = wait_until(lambda: next((path for path in tmp_path.glob("started.*") if path.read_text()), None))

    began = time.monotonic()
    os.killpg(process.pid, how)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    wait_until(lambda: not alive(marker.suffix[1:]) and not Path(marker.read_text()).exists())
    assert time.monotonic() - began < 30

    write_recipe(tmp_path / "recipes", "late")
    assert [entry["cached"] for entry in finish(start(tmp_path))] == [True, True, False, False]


def test_a_kill_while_a_kernel_was_written_is_swept_up(tmp_path):
    write_recipe(tmp_path / "recipes")
    (tmp_path / "out/kernels/.aside").mkdir(parents=True)
    (tmp_path / "out/kernels/.aside/kernel.hsaco").write_text("half")
    kernels = finish(start(tmp_path))
    assert not leftovers(tmp_path)
    assert not Path(kernels[0]["binary"]).with_name("kernel.hsaco").exists()


@pytest.mark.parametrize("room", [16, 700])  # the compiler runs out first; the store does
def test_a_full_disk_fails_clearly_and_leaves_nothing_half_written(tmp_path, room):
    write_recipe(tmp_path / "recipes")
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    process = start(
        tmp_path, env=environment, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room,) * 2)
    )
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert "File too large" in errors
    assert "Traceback" not in errors
    assert not leftovers(tmp_path)
    assert [entry["cached"] for entry in finish(start(tmp_path))] == [False, False]
