import json
import zipfile
from pathlib import Path

import pytest
from packaging.metadata import Metadata

from gemmforge.build.builder import build
from tests.support.fake_toolchain import make_recipe, write_recipe

pytestmark = pytest.mark.usefixtures("fake_toolchain")


def test_the_same_recipe_gives_the_same_wheel_from_any_folder(run, tmp_path):
    wheels = []
    for folder in (tmp_path / "first", tmp_path / "sécond"):
        arguments = (write_recipe(folder), "--out", folder / "out", "--name", "mine", "--version", "2.0", "--hub")
        report = json.loads(run("wheel", *arguments, "--json").stdout)
        assert Path(report["hub"]).is_dir()
        wheels += folder.glob("out/wheels/mine-2.0-*.whl")
        assert str(wheels[-1]) == report["wheel"]
    assert wheels[0].read_bytes() == wheels[1].read_bytes()


TAKEN = [["--name", name] for name in ("../x", "Torch", "sympy", "pip", "Typing_Extensions", "nvidia_cublas")]


@pytest.mark.parametrize("naming", [*TAKEN, ["--name", "mine", "--version", "newest"], ["--name", "k", "--hub"], []])
def test_a_bad_name_is_refused_before_anything_is_built(run, tmp_path, naming):
    run("wheel", write_recipe(tmp_path), *naming, status=2)
    assert not (tmp_path / "out").exists()


def test_no_wheel_is_written_with_a_kernel_missing(run, tmp_path):
    run("wheel", write_recipe(tmp_path), write_recipe(tmp_path, "faulty", doc="abort"), "--name", "mine", status=1)
    assert not list(tmp_path.rglob("*.whl"))


def test_no_wheel_holds_a_kernel_that_is_known_to_be_wrong(run, tmp_path):
    build([make_recipe(tmp_path)]).kernels[0].results.refute("hardware", "row 3 is wrong")
    assert "row 3 is wrong" in run("wheel", "gemm.yaml", "--name", "mine", status=1).stderr
    assert not list(tmp_path.rglob("*.whl"))


def test_the_file_name_is_normalised_and_the_import_name_is_not(run, tmp_path):
    run("wheel", write_recipe(tmp_path, name="gemm", doc="Mine."), "--name", "MyK")
    [wheel] = tmp_path.glob("out/wheels/myk-0.1.0-*.whl")
    assert {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"MyK", "myk-0.1.0.dist-info"}


def test_a_recipe_name_too_long_for_a_folder(run, tmp_path):
    for number in range(2):
        path = write_recipe(tmp_path, f"r{number}")
        path.write_text(f"{path.read_text()}name: {'核' * 90}{number}\n")
    report = json.loads(run("wheel", ".", "--name", "mine", "--hub", "--json").stdout)
    assert len({Path(kernel["binary"]).parents[1] for kernel in report["kernels"]}) == 2


PYPROJECT = """
[project]
name = "my-model"
dynamic = ["version"]
dependencies = ["transformers"]
description = "Schnelle Kernel für uns\\nRequires-Dist: stranger"
readme = "README.md"
license = "MIT"
license-files = ["LICENSE"]
authors = [{name = "The team", email = "team@example.org"}]
urls = {Source = "https://example.org/kernels"}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_metadata_comes_from_the_project_table(run, tmp_path, encoding):
    for name, text in {"pyproject.toml": PYPROJECT, "README.md": "# Größe\n", "LICENSE": "Terms"}.items():
        (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")
    write_recipe(tmp_path / "recipes")
    report = json.loads(run("wheel", "--name", "mine", "--hub", "--json").stdout)
    wheel = zipfile.ZipFile(report["wheel"])
    metadata = Metadata.from_email(wheel.read("mine-0.1.0.dist-info/METADATA"))
    assert (metadata.name, [str(each) for each in metadata.requires_dist]) == ("mine", ["torch>=2.11"])
    assert metadata.summary == "Schnelle Kernel für uns Requires-Dist: stranger"
    assert (metadata.description, metadata.description_content_type) == ("# Größe\n", "text/markdown")
    assert (metadata.author_email, metadata.license_expression) == ("The team <team@example.org>", "MIT")
    assert metadata.project_urls == {"Source": "https://example.org/kernels"}
    assert wheel.read("mine-0.1.0.dist-info/licenses/LICENSE").endswith(b"Terms")
    assert json.loads(Path(report["hub"], "build/torch-cuda/metadata.json").read_text())["license"] == "MIT"


@pytest.mark.parametrize("text", ["[project", '[project]\nreadme = "GONE.md"', "[project]\nauthors = 3", "project = 3"])
def test_a_faulty_project_table_is_named_before_anything_is_built(run, tmp_path, text):
    (tmp_path / "pyproject.toml").write_text(text)
    assert "pyproject.toml cannot be read" in run("wheel", write_recipe(tmp_path), "--name", "mine", status=2).stderr
    assert not (tmp_path / "out").exists()
