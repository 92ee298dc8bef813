import subprocess
import sys

import pytest

from gemmforge.autodiff.sources import recipes_for, with_steps
from gemmforge.package.training import pairings_of
from gemmforge.paths import RECIPES
from gemmforge.plan.plan import Plan
from gemmforge.plan.tables import Entry, Range, read_tuning, write_tuning
from gemmforge.recipe.load import load_file, load_recipe
from gemmforge.recipe.serial import fingerprint
from gemmforge.targets import DEFAULT_TARGET
from tests.support.fake_toolchain import make_recipe
from tests.support.training import PAIRINGS


@pytest.mark.parametrize("entry", sorted(RECIPES.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_catalogue_entry_keeps_its_meaning_under_a_new_name(run, tmp_path, entry):
    run("new", "my-kernel", "--from", entry.stem)
    made = load_file(tmp_path / "my-kernel.yaml")
    assert list(map(fingerprint, recipes_for(made))) == list(map(fingerprint, recipes_for(load_file(entry))))
    assert made and all(each.name.startswith("my_kernel") for each in made)


def test_the_keys_that_are_commented_out_are_right(run, tmp_path):
    run("new", "mine.yaml", "--from", "matmul_nt_bf16")
    path = tmp_path / "mine.yaml"
    lines = path.read_text().splitlines()
    keys = ("# inputs:", "# groups:", "# epilogue:", "# targets:", "# shapes:", "# fast_math:")
    path.write_text("\n".join(line[2:] if line.startswith(keys) else line for line in lines))
    recipe = load_recipe(path, "mine_nt_bf16")
    assert (recipe.fast_math, [each.name for each in recipe.inputs]) == (True, ["bias", "alpha"])


def test_nothing_is_overwritten(run, tmp_path):
    (tmp_path / "mine.yaml").write_text("my work")
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "README.md").write_text("my notes")
    assert "already exists" in run("new", "mine.yaml", status=2).stderr
    assert "already exists" in run("new", "project", "--project", status=2).stderr
    assert sorted(path.read_text() for path in tmp_path.rglob("*") if path.is_file()) == ["my notes", "my work"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["x", "--from", "swigloo"], 'Did you mean "swiglu"'),
        (["2fast"], "cannot be a name"),
        (["."], "is a folder"),
        (["x", "--training", "swiglu_mpl"], 'Did you mean "swiglu_mlp"'),
        (["x", "--training", "swiglu", "--from", "linear"], "leave out --from"),
    ],
)
def test_a_bad_call_writes_nothing(run, tmp_path, arguments, said):
    assert said in run("new", *arguments, status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", PAIRINGS)
def test_a_training_project_holds_its_function_and_few_other_recipes(run, tmp_path, name):
    run("new", "mine", "--training", name)
    recipes = [recipe for file in (tmp_path / "mine/recipes").glob("*.yaml") for recipe in load_file(file)]
    imported = [recipe for recipe in recipes if recipe.name in PAIRINGS[name].recipes]
    assert {recipe.name for recipe in recipes} == {each.name for each in with_steps(imported)}
    assert [pairing.source for pairing in pairings_of(recipes)] == [PAIRINGS[name].source]


def test_a_project_keeps_the_tuning_of_its_recipes(run, tmp_path, monkeypatch):
    catalogue = tmp_path / "catalogue"
    entry = Entry(Plan(DEFAULT_TARGET, "gluon", 128, 128, 64, 3, 4), (Range(m=(1, 16)),), "NVIDIA H100")
    for name in ("kept", "other"):
        write_tuning(make_recipe(catalogue, name), [entry], ["gluon"])
    monkeypatch.setattr("gemmforge.cli.new.RECIPES", catalogue)
    run("new", "mine", "--project", "--from", "kept")
    assert read_tuning(load_recipe(tmp_path / "mine/recipes/kept.yaml"), DEFAULT_TARGET).entries == (entry,)
    assert "other" not in (tmp_path / "mine/recipes/tuning/nvidia-h100.json").read_text()


def test_a_project_has_a_noxfile_that_works(run, tmp_path):
    pytest.importorskip("nox")
    run("new", "my-kernels", "--project", "--from", "swiglu")
    project = tmp_path / "my-kernels"
    assert load_recipe(project / "recipes" / "swiglu.yaml").name == "swiglu"
    assert (project / "requirements.txt").read_text().startswith("gemmforge-kernels @ ")

    command = [sys.executable, "-m", "nox", "-s", "wheel", "--", "--target", "sm_1"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert "gemmforge wheel --name my_kernels --version 0.1.0 --target sm_1" in done.stderr
    assert 'There is no target "sm_1"' in done.stderr
