import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemmforge.errors import RecipeError, Unsupported
from gemmforge.paths import RECIPES
from gemmforge.plan.plan import Plan
from gemmforge.plan.tables import Entry, Range, plan_from_json, plan_to_json, read_tuning, table_path, write_tuning
from gemmforge.recipe.load import find_recipe_files, load_recipes
from gemmforge.targets import BACKENDS, DEFAULT_TARGET, TARGETS
from tests.support.fake_toolchain import ROOT, make_recipe

GPU = "NVIDIA H100 80GB HBM3"
PIN = {"backend": "gluon", "tile_m": 64, "tile_n": 64, "tile_k": 64, "stages": 3, "warps": 4}


def entry(stages=4, backend="cutedsl", **fields):
    plan = Plan(DEFAULT_TARGET, backend, 128, 256, 64, stages, 8, **fields)
    return Entry(plan, (Range(m=(9, 16), k=(1024, 4096), splits=2),), GPU)


def rewrite(path, change):
    table = json.loads(path.read_text())
    change(table)
    path.write_text(json.dumps(table))


@pytest.fixture
def recipe(tmp_path):
    return make_recipe(tmp_path)


@pytest.fixture
def path(recipe):
    return write_tuning(recipe, [entry(swap_ab=True)], BACKENDS)


def test_entries_come_back_as_written_and_defaults_are_left_out(recipe, path, tmp_path):
    assert path == tmp_path / "tuning" / "nvidia-h100-80gb-hbm3.json"
    assert [each.name for each in path.parent.iterdir()] == [path.name]
    assert read_tuning(recipe, DEFAULT_TARGET).entries == (entry(swap_ab=True),)
    assert read_tuning(recipe, TARGETS["sm_80"]).entries == ()
    (stored,) = json.loads(path.read_text())["entries"]
    assert set(stored["plan"]) == {*PIN, "swap"}
    assert stored["ranges"] == [{"m": [9, 16], "k": [1024, 4096], "splits": 2}]


def test_a_changed_recipe_ignores_its_entries_but_never_loses_them(recipe, path, tmp_path):
    changed = make_recipe(tmp_path, epilogue="out = 2 * acc")
    tuning = read_tuning(changed, DEFAULT_TARGET)
    assert tuning.entries == ()
    assert "gemm has changed" in tuning.notes[0]
    write_tuning(changed, [entry(stages=5)], BACKENDS)
    assert read_tuning(changed, DEFAULT_TARGET).notes == ()
    assert read_tuning(recipe, DEFAULT_TARGET).entries == (entry(swap_ab=True),)


def test_tuning_one_backend_keeps_the_other(recipe, path):
    write_tuning(recipe, [entry(5, "gluon")], ["gluon"])
    write_tuning(recipe, [entry(6, "gluon")], ["gluon"])
    assert read_tuning(recipe, DEFAULT_TARGET).entries == (entry(swap_ab=True), entry(6, "gluon"))


def test_a_pin_comes_first_and_outlives_tuning(recipe, path):
    pin = {"recipe": "gemm", "pinned": True, "note": "naïve", "plan": PIN}
    rewrite(path, lambda table: table["entries"].append(pin))
    write_tuning(recipe, [entry(5, "gluon")], BACKENDS)
    pinned, tuned = read_tuning(recipe, DEFAULT_TARGET).entries
    assert (pinned.pinned, pinned.plan.tile_m, pinned.ranges) == (True, 64, (Range(),))
    assert tuned == entry(5, "gluon")
    assert pin in json.loads(path.read_text())["entries"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"plan": {**PIN, "stagse": 3}}, 'Did you mean "stages"'),
        ({"plan": {**PIN, "stages": "3"}}, "must be of type int"),
        ({"plan": {**PIN, "tile_m": 0}}, "cannot be 0"),
        ({"plan": {**PIN, "backend": "cuda"}}, "no backend"),
        ({"plan": {"backend": "gluon"}}, 'no "tile_m"'),
        ({"ranges": [{"m": [16, 1]}]}, "lowest, highest"),
        ({"ranges": [{"m": [1]}]}, "lowest, highest"),
        ({"ranges": [{"m": [-1, 1]}]}, "lowest, highest"),
        ({"ranges": [{"m": ["1", 2]}]}, "lowest, highest"),
        ({"ranges": [{"split": 2}]}, 'range has an unknown key "split"'),
        ({"range": []}, 'Did you mean "ranges"'),
        ({"plan": {**PIN, "swap_ab": True}}, 'Did you mean "swap"'),
        ({"plan": {**PIN, "swap": 1}}, "must be of type bool"),
        ({"plan": {**PIN, "stages": True}}, "must be of type int"),
        ({"ranges": [{"splits": 0}]}, "1 or more"),
        ({"ranges": {"m": [1, 2]}}, "list of objects"),
    ],
)
def test_a_faulty_entry_is_a_note_and_a_faulty_pin_is_an_error(recipe, path, fault, words):
    rewrite(path, lambda table: table["entries"][0].update(fault))
    tuning = read_tuning(recipe, DEFAULT_TARGET)
    assert tuning.entries == ()
    assert words in tuning.notes[0]
    rewrite(path, lambda table: table["entries"][0].update(pinned=True))
    with pytest.raises(RecipeError, match=words):
        read_tuning(recipe, DEFAULT_TARGET)


def test_a_plan_that_the_planner_refuses_is_left_out(recipe, path):
    def admit(recipe, plan):
        raise Unsupported(recipe.position(""), "too much shared memory")

    assert "too much shared memory" in read_tuning(recipe, DEFAULT_TARGET, admit).notes[0]


@pytest.mark.parametrize("text", ['{"format": 1,\n<<<<<<< HEAD', "[]", '{"format": 2}', '{"format": 1, "gpu": 3}', ""])
def test_a_damaged_table_is_refused_and_not_overwritten(recipe, path, text):
    path.write_text(text)
    with pytest.raises(RecipeError, match=path.name):
        read_tuning(recipe, DEFAULT_TARGET)
    with pytest.raises(RecipeError):
        write_tuning(recipe, [entry()], BACKENDS)
    assert path.read_text() == text


def test_a_full_disk_leaves_the_old_table(recipe, path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_tuning(recipe, [entry(9)], BACKENDS)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_tuners_that_write_at_once_lose_nothing(tmp_path):
    recipes = [make_recipe(tmp_path, f"r{number}") for number in range(12)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda recipe: write_tuning(recipe, [entry()], BACKENDS), recipes))
    assert len(json.loads(table_path(recipes[0], GPU).read_text())["entries"]) == 12


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": True}, 'an object with "format"'),
        ({"format": 2, "entries": None}, "has format 2, not 1"),
        ({"gpu": 3}, 'needs "gpu", a str'),
        ({"entries": {}}, 'needs "entries", a list'),
        ({"entries": [{"recipe": "other", "plan": {}}, {"recipe": "other"}]}, 'entry 2 needs "recipe"'),
    ],
)
def test_the_error_names_what_a_table_lacks(recipe, path, change, words):
    rewrite(path, lambda table: table.update(change))
    with pytest.raises(RecipeError, match=words):
        read_tuning(recipe, DEFAULT_TARGET)


def test_renamed_fields_keep_their_stored_keys():
    stored = {**PIN, "teams": 2, "swap": True, "slice_n": 128, "slice_m": 16, "prefetch": 0, "band": 10}
    plan = plan_from_json(stored, DEFAULT_TARGET)
    assert (plan.consumers, plan.swap_ab, plan.subtile_n, plan.subtile_m, plan.group_m) == (2, True, 128, 16, 10)
    assert list(plan_to_json(plan).items()) == list(stored.items())


def test_writing_the_catalogues_entries_back_changes_no_byte(tmp_path):
    (original,) = (RECIPES / "tuning").glob("*.json")
    copy = shutil.copytree(RECIPES, tmp_path / "recipes")
    recipes = [recipe for file in find_recipe_files([copy]) for recipe in load_recipes(file)]
    tuned = {recipe: entries for recipe in recipes if (entries := read_tuning(recipe, DEFAULT_TARGET).entries)}
    assert tuned
    for recipe, entries in tuned.items():
        assert write_tuning(recipe, entries, BACKENDS).read_bytes() == original.read_bytes(), recipe.name


def test_reading_does_not_import_filelock():
    """It would slow `check`, and a build with nothing to do."""
    code = "import sys, gemmforge.build.builder, gemmforge.cli.check; print(*sys.modules)"
    assert "filelock" not in subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
