import json

import pytest
import torch
import torch.nn.functional as F

from gemmforge.bench import measure, quack
from gemmforge.bench.problem import Problem
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import load_recipe
from gemmforge.recipe.model import Size
from tests.support.fake_machine import FakeMachine
from tests.support.fake_toolchain import make_recipe

SIZE = Size(16, 64, 32)


def tensor(name, shape, stride):
    return {"name": name, "shape": shape, "stride": stride, "dtype": "bfloat16"}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A library of three configs of SwiGLU, of which the fastest is wrong."""
    machine = FakeMachine()

    def config(microseconds, gain=1):
        def call(a, b, d, epilogue, scheduler):
            assert (d, scheduler) == (None, (66, None))
            z = a.float() @ b.float()
            epilogue[0].copy_(F.silu(z[:, ::2]) * z[:, 1::2] * gain)
            machine.clock.spend(microseconds)

        return call

    library = {"slow": config(900), "fast": config(500), "wrong": config(100, gain=1.1)}
    operands = [tensor("a", [16, 32], [32, 1]), tensor("b", [32, 64], [1, 32])]
    arguments = [*operands, None, [tensor("mAuxOut", [16, 32], [32, 1])], [66, None]]
    common = {"recipe": "swiglu", "size": [16, 64, 32], "operation": "swiglu", "arguments": arguments}
    (tmp_path / quack.FOLDER).mkdir(parents=True)
    calls = [{**common, "config": name, "function": name} for name in library]
    (tmp_path / quack.FOLDER / "calls.json").write_text(json.dumps({"format": 1, "calls": calls}))
    monkeypatch.setattr(quack, "_load", lambda path: library)
    return machine


def test_its_fastest_right_config_is_the_contender(machine, tmp_path):
    problem = Problem(machine, load_recipe(RECIPES / "swiglu.yaml"), SIZE)
    assert measure._quack(problem, tmp_path).what == "QuACK fast, the best of 2 configs"


def test_it_stands_only_for_the_catalogue_at_recorded_sizes(machine, tmp_path):
    assert quack.kernels(tmp_path, make_recipe(tmp_path, "swiglu"), SIZE, torch.device("cpu")) == {}
    assert quack.kernels(tmp_path, load_recipe(RECIPES / "swiglu.yaml"), Size(8, 64, 32), "cpu") == {}
