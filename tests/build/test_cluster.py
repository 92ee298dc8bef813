import dataclasses
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from gemmforge.build import toolchain
from gemmforge.build.builder import build
from gemmforge.build.executors import executor
from gemmforge.build.job import CompileJob
from gemmforge.build.options import Limits, Options
from gemmforge.build.worker import run_job
from gemmforge.errors import BuildError
from gemmforge.targets import TARGETS
from gemmforge.tune import cluster as tuning
from gemmforge.tune.cluster import Logs, Settings, time_searches
from gemmforge.tune.search import plan_searches
from tests.support import cluster, fake_machine
from tests.support.fake_toolchain import ROOT, make_recipe


def test_a_cluster_tunes_and_though_it_loses_a_worker_builds_the_same_wheel(tmp_path):
    pytest.importorskip("distributed")
    if toolchain.compiler_version("gluon") is None or not cluster.can_isolate():
        pytest.skip("needs triton, and a network namespace to keep Dask on loopback")
    command = [*cluster.ISOLATED, sys.executable, "-m", cluster.__name__, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)

    remote, local = (Path(report[where]["wheel"]) for where in ("remote", "local"))
    assert len(report["remote"]["kernels"]) == 8
    assert remote != local and remote.read_bytes() == local.read_bytes()
    assert "Remove worker" in (tmp_path / "scheduler.log").read_text()
    assert report["overtaken"] == 7
    assert report["raised"].startswith("ValueError") and "Cancelled" in report["stranded"]
    assert report["labelled"] == ["hopper"] * 4
    assert '--resources "gfx950=1"' in report["unlabelled"]

    first, resumed = report["tuned"]
    assert [winner["microseconds"] for winner in first["winners"]] == [pytest.approx(1790.8)]
    assert "wrong results" in first["messages"] and "2 trials timed" in first["messages"]
    assert resumed["winners"][0]["sha256"] == first["winners"][0]["sha256"] and "timed" not in resumed["messages"]
    assert Path(first["winners"][0]["table"]).is_file()


def test_a_worker_that_cannot_time_a_search_says_why_and_logs_nothing(tmp_path, fake_toolchain, monkeypatch):
    fake_machine.install(
        fake_toolchain, monkeypatch, defaults=[dataclasses.replace(fake_machine.plan(), target=TARGETS["sm_80"])]
    )
    options, logs, told = Options(tmp_path, 1), Logs(tmp_path, resume=True), []
    searches = plan_searches(
        build([make_recipe(tmp_path)], [TARGETS["sm_80"]], ["cutedsl"], options).kernels, 1, options
    )
    with executor(1) as pool:
        assert not list(
            time_searches(pool, searches, Settings(fake_machine.FakeMachine, 4, 0.001, math.inf), logs, told.append)
        )
    assert "which is sm_90a; there are binaries for sm_80" in told[0]
    assert not (tmp_path / "tuning").exists()
    assert tuning.run_job("0", b"").messages == ["the worker has another version of gemmforge"]


def test_a_worker_with_other_software_refuses_the_job(tmp_path, fake_toolchain):
    recipe = make_recipe(tmp_path)
    plan = fake_toolchain.fallback_chains(recipe, TARGETS["sm_90a"], "gluon")[0][0]
    version = toolchain.compiler_version("gluon")
    job = CompileJob(
        fake_toolchain.render(recipe, plan), plan, toolchain.DRIVER, toolchain.driver_digest(), version, Limits()
    )
    assert run_job(job).product
    assert "needs triton 3.8.99" in run_job(dataclasses.replace(job, compiler="3.8.99")).problem
    assert "another version of gemmforge" in run_job(dataclasses.replace(job, driver_digest="0")).problem


def test_without_dask_the_extra_is_named(tmp_path, fake_toolchain, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(BuildError, match="`cluster` extra"):
        build([make_recipe(tmp_path)], options=Options(tmp_path / "out", scheduler=cluster.ADDRESS))
