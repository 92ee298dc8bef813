import re

import pytest

from gemmforge.build import toolchain
from gemmforge.build.builder import build
from gemmforge.build.options import Limits, Options
from tests.support.fake_toolchain import make_recipe

pytestmark = pytest.mark.usefixtures("fake_toolchain")


@pytest.mark.parametrize(
    ("fault", "limits", "problem", "logged"),
    [
        ("abort", Limits(), "died of SIGABRT", "LLVM ERROR: Cannot select"),
        ("raise", Limits(), "did not compile: ValueError: no such layout", "Traceback"),
        ("sleep 60", Limits(wall_seconds=2), "stopped after 2 s", "compiling kernel.py"),
        ("spin", Limits(seconds=1), "stopped after 1 s of CPU time", "compiling kernel.py"),
        ("hog", Limits(memory_bytes=2 * 10**8), "over 0.2 GB", "compiling kernel.py"),
    ],
)
def test_a_kernel_fails_with_its_log_and_the_others_go_on(tmp_path, fault, limits, problem, logged):
    recipes = [make_recipe(tmp_path, "faulty", doc=fault), make_recipe(tmp_path, "sound")]
    outcome = build(recipes, backends=["gluon"], options=Options(tmp_path / "out", jobs=2, limits=limits))
    assert [built.recipe.name for built in outcome.kernels] == ["sound"] * 2
    assert len(outcome.failures) == 2
    for failed in outcome.failures:
        assert problem in failed.problem
        assert logged in failed.log.read_text()
        assert fault in failed.log.with_name("kernel.py").read_text()


def test_a_time_out_is_not_remembered(tmp_path):
    recipes, out = [make_recipe(tmp_path, doc="sleep 0.4")], tmp_path / "out"
    assert build(recipes, backends=["gluon"], options=Options(out, limits=Limits(wall_seconds=0.01))).failures
    assert not build(recipes, backends=["gluon"], options=Options(out)).failures
    assert not list(out.glob("failed/*/*"))


def test_waiting_for_a_core_is_not_counted(tmp_path):
    options = Options(tmp_path / "out", jobs=2, limits=Limits(seconds=1))
    assert not build([make_recipe(tmp_path, doc="sleep 1.5")], backends=["gluon"], options=options).failures


def test_a_compiler_is_imported_once_and_each_job_has_its_own_process(tmp_path):
    recipes = [make_recipe(tmp_path, f"r{number}") for number in range(3)]
    kernels = build(recipes, backends=["gluon"], options=Options(tmp_path / "out", jobs=3)).kernels
    logs = [built.source.with_name("compile.log").read_text() for built in kernels]
    workers, importers = zip(*(re.findall(r"\d+", log) for log in logs), strict=True)
    assert (len(set(workers)), len(set(importers))) == (6, 1)


def test_a_compiler_that_cannot_be_imported_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "DRIVER", "no_such_compiler")
    outcome = build([make_recipe(tmp_path)], backends=["gluon"], options=Options(tmp_path / "out"))
    assert len(outcome.failures) == 2
    assert all("No module named 'no_such_compiler'" in failed.problem for failed in outcome.failures)
