"""The `tune` verb, from the command line down to the worker, on a fake GPU."""

import json
import shutil
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from gemmforge.bench.timing import Method
from gemmforge.build.builder import build
from gemmforge.build.options import Options
from gemmforge.cli import main
from gemmforge.plan.tables import read_tuning
from gemmforge.recipe.model import Size
from gemmforge.recipe.serial import fingerprint
from gemmforge.runtime.dispatch import Work
from gemmforge.targets import DEFAULT_TARGET
from gemmforge.tune.choose import choose_winners
from gemmforge.tune.log import Log, size_fact
from gemmforge.tune.run import Tuner
from gemmforge.tune.search import TuneTrial, plan_searches
from gemmforge.verify.worker import Worker
from tests.support import fake_machine as fake
from tests.support.fake_machine import FakeMachine, plan
from tests.support.fake_toolchain import make_recipe
from tests.support.inline import inline

SHAPES = "[{m: 16, n: 32, k: 64}, {m: 512, n: 32, k: 64}]"
NARROW, WIDE = plan(16, split_k=True), plan(256)


@pytest.fixture
def recipe(tmp_path):
    return make_recipe(tmp_path / "recipes", shapes=SHAPES)


@pytest.fixture
def tune(recipe, tmp_path, fake_toolchain, monkeypatch):
    fake.install(fake_toolchain, monkeypatch, proposals=[NARROW, WIDE, plan(16, backend="gluon")])

    def invoke(*arguments):
        words = ["tune", tmp_path / "recipes", "--out", tmp_path / "out", "--jobs", 1, "--seconds", 0.001, *arguments]
        return CliRunner().invoke(main, [*map(str, words)], catch_exceptions=False)

    return invoke


def log_path(tmp_path):
    return tmp_path / "out/tuning/nvidia-h100-fake.jsonl"


def winners(recipe):
    return [(entry.plan, entry.ranges[0].splits) for entry in read_tuning(recipe, DEFAULT_TARGET).entries]


def test_from_build_host_to_gpu_host_and_back(tune, recipe, fake_toolchain, tmp_path):
    fake_toolchain.local = None
    compiled = tune()
    assert compiled.exit_code == 1
    assert "5 candidates compiled" in compiled.stderr
    assert "`tune` needs a GPU" in compiled.stderr
    assert tune("--compile-only").exit_code == 0

    compilers, fake_toolchain.versions, fake_toolchain.local = fake_toolchain.versions, {}, DEFAULT_TARGET
    timed = tune("--json")
    assert timed.exit_code == 0, timed.output
    assert [(row["microseconds"], row["untuned"]) for row in json.loads(timed.stdout)["winners"]] == [
        (1548, 1740),
        (2156, 2220),
    ]
    assert winners(recipe) == [(NARROW, 3), (WIDE, None)]

    fake_toolchain.versions, fake_toolchain.local = compilers, None
    shutil.rmtree(tmp_path / "recipes/tuning")
    assert tune().exit_code == 0
    assert winners(recipe) == [(NARROW, 3), (WIDE, None)]

    # A build now sends sizes near a tuned one to its winner.
    function = FakeMachine().function(build([recipe], options=Options(tmp_path / "out", 1)).kernels)
    choice = function.choose(Work(11, 30, 72), FakeMachine.device)
    assert (choice.binary.label, choice.geometry.cluster) == (NARROW.label, 3)


def test_the_log_keeps_the_widths_of_parts_and_the_lengths_of_terms(tmp_path):
    size = Size(16, 64, 32, widths=(48, 16), further=(8,))
    subject = {"format": 1, "gpu": "GPU", "fingerprint": fingerprint(recipe := inline()), "sha256": "hash"}
    Log(tmp_path, "GPU").extend([subject | size_fact(size) | {"splits": 1, "microseconds": 5.0}])
    log, trial = Log(tmp_path, "GPU"), TuneTrial(SimpleNamespace(recipe=recipe, sha256="hash"), 1)
    assert (log.time(trial, size), log.time(trial, Size(16, 64, 32))) == (5.0, None)


def test_a_stopped_run_resumes_where_it_was(tune, recipe, tmp_path):
    assert tune("--minutes", 1e-9).exit_code == 1
    assert winners(recipe) == []
    assert tune().exit_code == 0
    lines = log_path(tmp_path).read_text().splitlines(keepends=True)
    first_size = [line for line in lines if '"size": [16' in line]
    log_path(tmp_path).write_text("".join(first_size) + lines[-3][:50])

    resumed = tune()
    assert resumed.exit_code == 0
    assert "gemm 512 x" in resumed.stderr
    assert "gemm 16 x" not in resumed.stderr
    assert len(log_path(tmp_path).read_text().splitlines()) == len(lines) + 1
    assert "trials timed" not in tune().stderr
    assert "gemm 16 x" in tune("--again", "--keep", 1).stderr
    assert [each.tile_m for each, _ in winners(recipe)] == [16, 128]


def test_bad_candidates_never_win_and_stop_no_others(recipe, fake_toolchain, monkeypatch, tmp_path):
    reasons = {
        fake.WRONG: "wrong results",
        fake.LAZY: "wrong results",
        fake.DIES: "died",
        fake.HANGS: "hung",
        fake.RAISES: "CUDA_ERROR",
        fake.EMPTY: "beyond the chip's",
        fake.DIES_IN_RACE: "while it was timed",
        fake.WRONG_WHEN_RAGGED: "wrong results",
    }
    fake.install(fake_toolchain, monkeypatch, proposals=[*(plan(stages=behaviour) for behaviour in reasons), NARROW])
    options = Options(tmp_path / "out", 1)
    (search,) = plan_searches(build([recipe], options=options).kernels, 20, options)
    with Worker(FakeMachine) as worker:
        Tuner(worker, Log(options.out, fake.GPU), Method(0.001), print, timeout=5).run(search, keep=4)

    log = Log(options.out, fake.GPU)
    failures = {built.plan.stages: log.failure(built) for built in search.kernels.values() if log.failure(built)}
    assert failures.keys() == reasons.keys()
    assert all(reasons[behaviour] in failure for behaviour, failure in failures.items()), failures
    assert log.pending(search) == []
    assert choose_winners(search, log, 4)[Size(16, 32, 64)].trial.built.plan == NARROW


def test_timings_of_a_changed_recipe_are_not_reused(tune, tmp_path):
    assert tune().exit_code == 0
    make_recipe(tmp_path / "recipes", shapes=SHAPES, outputs="{out: f32}")
    assert "gemm 16 x" in tune().stderr
