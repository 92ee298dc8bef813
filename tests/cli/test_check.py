"""check, explain and render, with the real planner; and what every verb does with a bad recipe or call."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from gemmforge.cli import VERBS
from gemmforge.paths import RECIPES
from tests.support.fake_toolchain import ROOT, FakeToolchain, write_recipe

RECIPE_VERBS = [[verb, *["--name", "k"] * (verb == "wheel")] for verb in VERBS if verb not in ("new", "doctor")]
WIDE_GROUP = {"groups": "{g: {axis: n, size: 4096}}", "epilogue": "out = sum(acc, g)"}


@pytest.mark.parametrize("verb", RECIPE_VERBS, ids=lambda words: words[0])
def test_every_bad_file_is_reported_and_nothing_is_written(run, tmp_path, verb):
    write_recipe(tmp_path / "recipes", "first", a="bf17")
    write_recipe(tmp_path / "recipes", "second", epilogue="out = gleu(acc)")
    write_recipe(tmp_path / "recipes", "sound")
    result = run(*verb, "--json", status=2)
    assert "recipes/first.yaml:1:4: " in result.stderr
    assert "recipes/second.yaml:4:17: " in result.stderr
    assert result.stdout == ""
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("verb", [v for v in RECIPE_VERBS if v[0] not in ("bench", "tune")], ids=lambda words: words[0])
def test_what_no_plan_serves_is_refused_before_any_compile(run, tmp_path, verb):
    recipes = [write_recipe(tmp_path, "sound"), write_recipe(tmp_path, "wide", **WIDE_GROUP)]
    assert "wide.yaml:4:" in run(*verb, *recipes, "--target", "sm_90a", status=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "there is no ./recipes"),
        (["gem.yaml"], 'Did you mean "gemm.yaml"'),
        (["gemm.yaml", "--target", "sm_91"], 'There is no target "sm_91"'),
        (["gemm.yaml", "--backend", "gloun"], 'Did you mean "gluon"'),
        (["gemm.yaml", "--target", "gfx950", "--backend", "cutedsl"], "not among its targets"),
        (["gemm.yaml", "--jobs", "0"], "--jobs"),
        (["gemm.yaml", "twin"], 'the name "gemm" is also that of gemm.yaml'),
    ],
)
def test_a_bad_call_exits_with_2(run, tmp_path, arguments, said):
    write_recipe(tmp_path)
    write_recipe(tmp_path / "twin")
    assert said in run("check", *arguments, status=2).stderr


def test_check_holds_a_recipe_to_every_target_that_it_names(run, tmp_path, fake_toolchain):
    recipe = write_recipe(tmp_path, a="e4m3", targets="[sm_90a, sm_80]")
    assert "sm_80 has no fp8" in run("check", recipe, status=2).stderr
    [entry] = json.loads(run("check", recipe, "--target", "sm_90a", "--json").stdout)["recipes"]
    assert entry["served"] == [{"target": "sm_90a", "backend": backend} for backend in ("cutedsl", "gluon")]


def test_check_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gemmforge", "check", RECIPES / "swiglu_fp8.yaml"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "gemmforge.plan.candidates" in imported
    assert not imported & {"torch", "triton", "cutlass", "numpy", "sympy", "jinja2", "rich"}


def test_explain_shows_in_text_what_its_json_holds(run):
    arguments = ("explain", RECIPES / "swiglu_fp8.yaml", "--target", "sm_90a", "--backend", "gluon")
    text, kernels = run(*arguments).stdout, json.loads(run(*arguments, "--json").stdout)["kernels"]
    lines = [line for section in kernels[0]["sections"].values() for line in section]
    assert any("bias" in line for line in lines)
    assert all(line in text for line in lines)
    assert all(entry["plan"] in text for entry in kernels[1:])


def test_render_writes_a_module_for_each_plan_and_removes_older_ones(run, tmp_path):
    older = tmp_path / "out/source/gemm/sm_90a_gluon_older.py"
    older.parent.mkdir(parents=True)
    older.touch()
    result = run("render", write_recipe(tmp_path), "--target", "sm_90a", "--backend", "gluon", "--json")
    sources = [Path(entry["source"]) for entry in json.loads(result.stdout)["kernels"]]
    assert sorted(sources) == sorted(older.parent.iterdir())
    for source in sources:
        assert "kernel" in [getattr(node, "name", "") for node in ast.parse(source.read_text()).body]


def test_every_verb_finds_a_chains_recipes(run, monkeypatch):
    chain = RECIPES / "swiglu_mlp.yaml"
    assert run("check", chain).stdout.endswith(
        "swiglu_mlp: ok, 2 steps\n2 recipes, 1 chain, 4 derived recipes checked\n"
    )
    assert "d_acc = join(d_gate, d_up, pair)" in run("explain", chain, "--backend", "gluon").stdout
    FakeToolchain(monkeypatch.setattr)
    made = json.loads(run("wheel", RECIPES, "--only", "swiglu_mlp", "--name", "mine", "--json").stdout)
    names = {kernel["recipe"].partition("__")[0] for kernel in made["kernels"]}
    assert names == {"swiglu", "matmul_nt_bf16", "product"}
