"""What decides a rebuild, with the real planner and templates in a copy of the project that the tests edit."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fake_toolchain import ROOT

SCRIPT = """
from gemmforge.build import pipeline, toolchain
from gemmforge.cli import main

toolchain.DRIVER = "tests.support.fake_compiler"
toolchain.compiler_version = lambda backend: "1.0"
pipeline.objections = lambda *arguments: []
main()
"""
KEYS = ["a: bf16", "b: bf16", "inputs: {x: float, y: float}", "epilogue: out = x * acc + y", "outputs: {out: bf16}"]


def build(project, folder="first", keys=KEYS, seed=0):
    (project / folder).mkdir(exist_ok=True)
    (project / folder / "gemm.yaml").write_text("\n".join(keys))
    environment = {**os.environ, "PYTHONPATH": f"{project}{os.pathsep}{ROOT}", "PYTHONHASHSEED": str(seed)}
    command = [sys.executable, "-c", SCRIPT, "build", "gemm.yaml", "--target", "sm_90a", "--json"]
    done = subprocess.run(command, cwd=project / folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["kernels"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    for part in ("gemmforge", "templates"):
        shutil.copytree(ROOT / part, project / part)
    build(project)
    return project


def test_folder_hash_seed_and_order_of_keys_change_nothing(project):
    first, second = build(project), build(project, "é second", KEYS[::-1], seed=1)
    assert len(first) == len(second) > 0
    for one, other in zip(first, second, strict=True):
        assert Path(one["source"]).parent.name == Path(other["source"]).parent.name
        assert Path(one["source"]).read_bytes() == Path(other["source"]).read_bytes()


def test_a_change_to_the_runtime_or_the_planners_comments_compiles_nothing(project):
    for name in ("runtime/launch.py", "runtime/function.py", "plan/candidates.py"):
        with (project / "gemmforge" / name).open("a") as file:
            file.write("# edited\n")
    assert all(entry["cached"] for entry in build(project))


def test_a_change_to_an_included_template_compiles_exactly_what_includes_it(project):
    for path in (project / "templates" / "gluon" / "lib").glob("*.j2"):
        path.write_text(path.read_text().replace("    return ", "    return  "))
    cached = {(entry["backend"], entry["cached"]) for entry in build(project)}
    assert cached == {("cutedsl", True), ("gluon", False)}
