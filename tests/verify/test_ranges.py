"""Epilogues that give numbers on only some products."""

import json

import pytest
import torch
from click.testing import CliRunner

from gemmforge.build.builder import build
from gemmforge.cli import main
from gemmforge.oracle import reference_function
from gemmforge.runtime.launch import Launch
from gemmforge.verify import check_function, run
from tests.support.fake_check_worker import FakeCheckWorker
from tests.support.fake_toolchain import make_recipe
from tests.support.inline import group, inline, scaled, tensor

LAUNCH = Launch((), (), (32, 128, 32))
KEYS = {"groups": {"g": group("n", 128)}, "inputs": {"bias": tensor("f32", "n")}}


@pytest.mark.parametrize(
    ("epilogue", "keys"),
    [
        ("out = sum(sqrt(acc), g)", {}),
        ("out = -sum(acc * log(acc), g)", {"a": "f16"}),
        ("out = exp(mean(log(acc + bias), g))", {"b": scaled("u4", "bf16", 1, 32, zero=True)}),
        ("out = sum(log(acc) + log1p(-acc), g)", {}),
        ("out = sum(sqrt(acc), g); y = amax(sqrt(-acc), g)", {"a": "i8", "outputs": {"out": "f32", "y": "f32"}}),
    ],
)
def test_it_is_checked_inside_its_domain(epilogue, keys):
    recipe = inline(epilogue, **KEYS, **keys)
    reference = reference_function(recipe)

    def wrong_where_it_is_a_number(out, **arguments):
        reference(**arguments, out=out)
        first = out if isinstance(out, torch.Tensor) else out[0]
        first *= 1.01

    verdict = check_function(recipe, reference, LAUNCH, "cpu", "tiny", 2)
    assert verdict.ok, verdict
    assert check_function(recipe, wrong_where_it_is_a_number, LAUNCH, "cpu", "tiny", 2).failures


def test_what_cannot_be_checked_is_neither_wrong_nor_right(fake_toolchain, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "CheckWorker", FakeCheckWorker)
    monkeypatch.chdir(tmp_path)
    recipe = make_recipe(tmp_path, epilogue="out = sqrt(acc - 1e6)", targets="{sm_90a: [gluon]}")
    build([recipe]).kernels[0].results.refute("simulated", "an earlier verdict")
    report = json.loads(CliRunner().invoke(main, ["verify", "gemm.yaml", "--json", "-j", "1"]).stdout)
    assert not report["failures"] and {kernel["evidence"] for kernel in report["kernels"]} == {"compiled"}
    assert "2 kernels not checked" in report["notes"][0] and "`out` cannot be checked" in report["notes"][0]
    assert CliRunner().invoke(main, ["wheel", "gemm.yaml", "--name", "mine"]).exit_code == 0
