"""Installs into a folder outside the checkout. The dependencies are this environment's, so nothing is downloaded."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gemmforge import __version__
from gemmforge.build import toolchain
from tests.support.fake_toolchain import ROOT

pytest.importorskip("hatchling")


def call(*command, cwd, **variables):
    environment = {**os.environ, **variables}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    clone = tmp_path / "clone"
    for folder in ("gemmforge", "templates", "recipes"):
        shutil.copytree(ROOT / folder, clone / folder)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    return clone


def install(requirement, clone):
    """Gives a function that runs the installed command in an empty folder."""
    site, work = clone.parent / "site", clone.parent / "work"
    options = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--target", site)
    call(sys.executable, "-m", "pip", "install", *options, requirement, cwd=clone.parent)
    shutil.rmtree(clone)
    work.mkdir()
    where = call(
        sys.executable, "-c", "from gemmforge.paths import *; print(TEMPLATES)", cwd=work, PYTHONPATH=str(site)
    )
    assert Path(where.strip()) == site / "gemmforge" / "templates"
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "gemmforge"}
    return lambda *arguments: call(site / "bin" / "gemmforge", *arguments, cwd=work, PYTHONPATH=str(site))


def test_the_wheel_is_typed_and_has_the_packages_version(clone):
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=clone)
    [wheel] = clone.glob("dist/*.whl")
    assert wheel.name.split("-")[1] == __version__
    assert "gemmforge/py.typed" in zipfile.ZipFile(wheel).namelist()


def test_a_checkout_knows_its_version_with_nothing_installed(clone):
    """With -S there are no site-packages: no metadata to read, and no dependency to import."""
    code = "import gemmforge; print(gemmforge.__version__)"
    assert call(sys.executable, "-S", "-c", code, cwd=clone, PYTHONPATH=str(clone)).strip() == __version__


def test_a_built_package_makes_a_wheel_from_a_users_recipe(clone, tmp_path):
    if not toolchain.compiler_version("gluon"):
        pytest.skip("needs triton")
    call(sys.executable, "-m", "hatchling", "build", "--target", "sdist", cwd=clone)
    gemmforge = install(next(clone.glob("dist/*.tar.gz")), clone)
    gemmforge("new", "mine.yaml", "--from", "linear")
    report = gemmforge(
        "wheel", "mine.yaml", "--name", "my_kernels", "--target", "sm_90a", "--backend", "gluon", "--json"
    )
    wheel = Path(json.loads(report)["wheel"])
    assert wheel.parent == tmp_path / "work" / "out" / "wheels"
    assert any(name.endswith(".cubin") for name in zipfile.ZipFile(wheel).namelist())


def test_an_install_from_git_renders_and_starts_projects_that_name_their_commit(clone, tmp_path):
    if not shutil.which("git"):
        pytest.skip("needs git")
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--message", "Test"]):
        call("git", *identity, *command, cwd=clone)
    commit = call("git", "rev-parse", "HEAD", cwd=clone).strip()
    gemmforge = install(f"git+{clone.as_uri()}", clone)
    gemmforge("new", "mine", "--project")
    assert f"@ git+{clone.as_uri()}@{commit}\n" in (tmp_path / "work/mine/requirements.txt").read_text()
    assert gemmforge("render", "mine/recipes", "--backend", "gluon").strip().endswith(".py")
