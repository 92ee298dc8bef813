"""Runs every verb with `--json`, on stand-ins for the compilers and the GPU."""

import json
import sys

import pytest
from click.testing import CliRunner

from gemmforge.build import device
from gemmforge.cli import main
from gemmforge.paths import RECIPES
from tests.released.describe import describe_keys
from tests.support import fake_machine
from tests.support.fake_toolchain import FakeToolchain, write_recipe

_SHAPES = "[{m: 16, n: 32, k: 32}, {m: 200, n: 32, k: 32}]"


def invoke(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def run_verb(*words, status=0):
    result = invoke(*words, "--json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def describe_json(scratch):
    for name, report in [*_planning(scratch), *_building(scratch), ("doctor", _doctor()), ("tune", _tune(scratch))]:
        yield from describe_keys(name, report)
    yield from describe_keys("bench", run_bench(scratch))


def _planning(scratch):
    yield "new", run_verb("new", scratch / "new.yaml")
    # This recipe has an input and a reduction, so `explain` gives every section.
    words = (RECIPES / "swiglu_fp8.yaml", "--target", "gfx950", "--out", scratch / "planned")
    for verb in ("check", "explain", "render"):
        yield verb, run_verb(verb, *words)


def _building(scratch):
    sound, broken = write_recipe(scratch, "sound"), write_recipe(scratch, "broken", doc="raise")
    words = ("--target", "gfx950", "--out", scratch / "built", "--jobs", 1)
    with pytest.MonkeyPatch.context() as patch:
        FakeToolchain(patch.setattr)
        patch.setattr("gemmforge.verify.run.verify_kernels", lambda kernels, options, again: [])
        yield "build", run_verb("build", sound, broken, *words, status=1)
        yield "verify", run_verb("verify", sound, broken, *words, status=1)
        yield "wheel", run_verb("wheel", sound, *words, "--name", "mine", "--hub")
        yield "failed wheel", run_verb("wheel", sound, broken, *words, "--name", "mine", status=1)
    [metadata] = (scratch / "built").glob("hub/mine/build/*/metadata.json")
    yield "hub metadata", json.loads(metadata.read_text())


def _doctor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "local_gpus", lambda: (device.Gpu("NVIDIA H100", "sm_90", "CUDA 13.0"),))
        # The real probes import torch and both compilers, which takes many seconds.
        patch.setattr("gemmforge.cli.doctor._probe", lambda code: (False, "not probed"))
        return run_verb("doctor", status=1)


def _tune(scratch):
    recipe = write_recipe(scratch / "tuned", shapes="[{m: 16, n: 32, k: 32}]")
    with pytest.MonkeyPatch.context() as patch:
        fake_machine.install(FakeToolchain(patch.setattr), patch, proposals=[fake_machine.plan(16, split_k=True)])
        words = ("--backend", "cutedsl", "--out", scratch / "tuned" / "out", "--jobs", 1, "--seconds", 0.001)
        return run_verb("tune", recipe, *words)


def run_bench(scratch):
    """The result is also saved, as bench/result.json under `scratch`."""
    recipe = write_recipe(scratch, "fused", epilogue="out = relu(acc) * 2", shapes=_SHAPES)
    with pytest.MonkeyPatch.context() as patch:
        fake_machine.install(FakeToolchain(patch.setattr), patch)
        patch.setattr(sys, "argv", ["gemmforge", "bench", "fused.yaml", "--host"])  # a result quotes its command
        return run_verb("bench", recipe, "--host", "--out", scratch, "--jobs", 1, "--seconds", 0.02)
