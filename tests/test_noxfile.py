"""The sessions, against a stand-in that records their commands."""

import json
import runpy
from pathlib import Path

import pytest

from tests.support.fake_toolchain import ROOT

pytest.importorskip("nox")


class Session:
    def __init__(self, *posargs, gpus=()):
        self.posargs, self.gpus, self.commands = list(posargs), gpus, []

    def run(self, *command, **options):
        self.commands.append(" ".join(command[1:]).removeprefix("-m "))
        if "venv" in command:
            (Path(command[-1]) / "bin").mkdir(parents=True)
            (Path(command[-1]) / "bin" / "python").touch()
        return json.dumps({"gpus": [{"target": target} for target in self.gpus]})

    def log(self, message):
        pass

    def ran(self, program):
        return [command.partition(" ")[2] for command in self.commands if command.startswith(program)]


@pytest.fixture
def sessions(tmp_path, monkeypatch):
    monkeypatch.setattr("nox.session", lambda function=None, **options: function or (lambda function: function))
    for name in ("noxfile.py", "pyproject.toml"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    return runpy.run_path(str(tmp_path / "noxfile.py"))


@pytest.mark.parametrize(("gpus", "timed"), [([], []), ([None], []), (["sm_90a"], ["bench --target all"])])
def test_build_kernels_goes_all_the_way(sessions, gpus, timed):
    session = Session("--target", "all", "--name=mine", gpus=gpus)
    sessions["build_kernels"](session)
    due = ["verify --target all", "doctor --json", *timed, "wheel --name mine --target all"]
    assert session.ran("gemmforge") == due


def test_sessions_share_one_install_until_the_dependencies_change(sessions, tmp_path):
    def installs(name):
        session = Session()
        sessions[name](session)
        return [command.split()[-1] for command in session.ran("pip") if "--editable" in command]

    assert [installs(name) for name in ("verify", "wheel", "tests", "lint", "tune")] == [["."], [], [".[dev]"], [], []]
    with (tmp_path / "pyproject.toml").open("a") as file:
        file.write("# edited\n")
    assert installs("lint") == [".[dev]"]
