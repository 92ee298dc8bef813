import dataclasses
import os
import signal
import subprocess
import sys

import pytest

from gemmforge.build.builder import build_plans
from gemmforge.build.files import sha256
from gemmforge.build.options import Options
from gemmforge.plan.plan import Plan
from gemmforge.targets import TARGETS
from gemmforge.verify import run
from gemmforge.verify.run import Patience, verify_kernels
from tests.support.fake_check_worker import FakeCheckWorker
from tests.support.fake_toolchain import ROOT, write_recipe
from tests.support.inline import inline
from tests.support.waiting import alive, wait_until

PATIENCE = Patience(gpu=2, simulator=2)


@pytest.fixture
def options(tmp_path):
    return Options(tmp_path, jobs=1)


@pytest.fixture
def kernels(fake_toolchain, options, monkeypatch):
    monkeypatch.setattr(run, "CheckWorker", FakeCheckWorker)

    def build(*wanted):
        """Each is a behaviour, a target and a backend."""
        plans = [
            (inline(name=behaviour), Plan(TARGETS[target], backend, 32, 32, 16, 2, 4))
            for behaviour, target, backend in wanted
        ]
        return build_plans(plans, options)

    return build


def test_each_bad_kernel_fails_alone(kernels, options):
    built = kernels(*((behaviour, "sm_90a", "gluon") for behaviour in ("faults", "stalls", "throws", "wrong", "right")))
    faults, hangs, raises, wrong = verify_kernels(built, options, patience=PATIENCE)
    assert "K=0, integers, its own grid: its process died of Killed\n  Xid 31" in faults.problem
    assert "it hung for 2 s" in hangs.problem
    assert "an illegal address" in raises.problem and "Xid" not in raises.problem
    assert "rows: 1 of 35: 34" in wrong.log.read_text()
    assert [each.evidence for each in built] == ["compiled"] * 4 + ["simulated"]
    assert [bool(each.results.refutation) for each in built] == [True] * 4 + [False]


def test_the_evidence_follows_the_host(kernels, options, fake_toolchain):
    fake_toolchain.local = TARGETS["sm_90a"]
    places = [("sm_90a", "cutedsl"), ("sm_80", "cutedsl"), ("gfx950", "gluon"), ("sm_100a", "cutedsl")]
    built = kernels(*(("right", *place) for place in places), ("crash", "sm_90a", "gluon"))
    built[-1].binary.write_bytes(b"faults")
    built[-1] = dataclasses.replace(built[-1], sha256=sha256(b"faults"))
    [failed] = verify_kernels(built, options, patience=PATIENCE)
    assert [each.evidence for each in built] == ["hardware", "proxy", "simulated", "compiled", "compiled"]
    assert built[0].results.load("hardware")["device"] == "a fake GPU"
    assert "K=0" in failed.problem  # found by the second, careful run


def test_what_has_passed_may_be_skipped_and_time_may_run_out(kernels, options):
    known, new = kernels(("known", "sm_90a", "gluon"), ("new", "gfx950", "gluon"))
    known.results.save("simulated", {})
    [failed] = verify_kernels([known, new], options, again=False, patience=Patience(whole=0))
    assert failed.recipe is new.recipe and "time allowed ran out" in failed.problem
    assert new.evidence == "compiled" and not new.results.refutation


def test_the_same_code_and_launch_are_simulated_once(kernels, options, monkeypatch):
    jobs, report_on = [], run._report_on
    monkeypatch.setattr(run, "_report_on", lambda job, worker: jobs.append(job.target) or report_on(job, worker))
    first, twin, late = kernels(*(("right", target, "gluon") for target in ("sm_100a", "sm_103a", "sm_110a")))
    assert not verify_kernels([first, twin], options, patience=PATIENCE)
    assert not verify_kernels([first, late], options, again=False, patience=PATIENCE)
    assert jobs == ["sm_100a"]
    assert late.evidence == "simulated" and late.results.load("simulated") == twin.results.load("simulated")

    [other_code] = kernels(("right", "sm_80", "gluon"))
    other_code.source.write_text(other_code.source.read_text() + "\nmore = 1\n")
    [other_launch] = build_plans([(first.recipe, dataclasses.replace(first.plan, tile_m=64))], options)
    assert not verify_kernels([first, other_code, other_launch], options, again=False, patience=PATIENCE)
    assert jobs == ["sm_100a", "sm_80", "sm_100a"]

    wrong = kernels(("wrong", "sm_100a", "gluon"), ("wrong", "sm_103a", "gluon"))
    assert len(verify_kernels(wrong, options, patience=PATIENCE)) == 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_hung_kernel_does_not_outlive_the_command(tmp_path, how):
    command = [sys.executable, "-m", "tests.support.fake_check_worker", "verify", write_recipe(tmp_path, "stalls")]
    environment = {**os.environ, "STALL_MARKER": str(tmp_path / "stalled")}
    arguments = ["--out", tmp_path / "out", "--backend", "gluon", "--jobs", "1"]
    with subprocess.Popen([*command, *arguments], cwd=ROOT, env=environment, stderr=subprocess.PIPE) as process:
        try:
            marker = wait_until(lambda: next(tmp_path.glob("stalled.*"), None), 120)
            process.send_signal(how)
            wait_until(lambda: not alive(marker.suffix[1:]))
            assert b"Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
