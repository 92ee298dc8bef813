import dataclasses

import pytest

from gemmforge.build.builder import build_plans
from gemmforge.build.files import sha256
from gemmforge.build.options import Options
from gemmforge.plan.plan import Plan
from gemmforge.targets import TARGETS
from gemmforge.verify import lane
from gemmforge.verify.run import Patience, verify_kernels
from tests.support.inline import inline

PATIENCE = Patience(gpu=2, simulator=2)


@pytest.fixture
def options(tmp_path):
    return Options(tmp_path, jobs=1)


@pytest.fixture
def kernels(fake_toolchain, options, monkeypatch):
    monkeypatch.setattr(lane, "_WORKER", "tests.support.fake_verify_worker")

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
    assert "hung: no answer within 2 s" in hangs.problem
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
