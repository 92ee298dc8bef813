import json
from pathlib import Path

import pytest

from tests.support.fake_toolchain import write_recipe

pytestmark = pytest.mark.usefixtures("fake_toolchain")


def test_json_has_an_entry_for_each_binary(run, tmp_path):
    write_recipe(tmp_path / "recipes")
    for cached in (False, True):
        kernels = json.loads(run("build", "--target", "SM90", "--backend", "Gluon", "--json").stdout)["kernels"]
        assert len(kernels) == 2
        for entry in kernels:
            due = {"recipe": "gemm", "target": "sm_90a", "backend": "gluon", "cached": cached, "evidence": "compiled"}
            assert due.items() <= entry.items()
            assert all(Path(entry[key]).is_relative_to(tmp_path / "out") for key in ("source", "binary"))
            assert all(Path(entry[key]).is_file() for key in ("source", "binary"))


def test_the_table_has_a_row_for_each_recipe_target_and_backend(run, tmp_path):
    name = "a_name_so_long_that_a_table_of_eighty_columns_would_have_to_cut_it_short"
    result = run("build", write_recipe(tmp_path, name, a="e4m3"), "--target", "all", "--backend", "gluon")
    rows = [line.split() for line in result.stdout.splitlines()]
    assert [name, "gfx950", "gluon", "2", "0", "1", "compiled"] in rows
    assert "left out for sm_80" in result.stderr


def test_a_failure_exits_with_1_and_the_rest_is_reported(run, tmp_path):
    recipes = [write_recipe(tmp_path, "faulty", doc="abort"), write_recipe(tmp_path, "sound")]
    result = run("build", *recipes, "--backend", "gluon", "--json", status=1)
    report = json.loads(result.stdout)
    assert {entry["recipe"] for entry in report["kernels"]} == {"sound"}
    assert {entry["recipe"] for entry in report["failures"]} == {"faulty"}
    assert report["failures"][0]["log"] in result.stderr


def test_proxies_are_built_only_for_what_can_run_there(run, tmp_path):
    run("build", write_recipe(tmp_path), "--target", "sm_80,gfx942", "--backend", "gluon", "--proxy", "sm_90a")
    targets = sorted(path.name.split("-")[0] for path in tmp_path.glob("out/kernels/gemm/*"))
    assert targets == ["gfx942"] * 2 + ["sm_80"] * 2 + ["sm_90a"] * 2


def test_an_output_folder_that_cannot_be_made_is_named(run, tmp_path):
    recipe = write_recipe(tmp_path)
    assert "gemm.yaml/out" in run("build", recipe, "--out", recipe / "out", status=1).stderr
    assert "is a file" in run("build", recipe, "--out", recipe, status=2).stderr
