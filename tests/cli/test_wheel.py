import json
from pathlib import Path

import pytest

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


@pytest.mark.parametrize("naming", [["--name", "../x"], ["--name", "mine", "--version", "newest"], []])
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
