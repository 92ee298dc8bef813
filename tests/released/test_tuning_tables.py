"""Every entry of a released tuning table still applies, and means the same plan over the same sizes."""

import json
import shutil

from gemmforge.plan.candidates import admit
from gemmforge.plan.tables import plan_to_json, read_tuning
from gemmforge.recipe.load import find_recipe_files, load_recipes
from gemmforge.targets import TARGETS
from tests.released.describe import assert_values_kept

UNBOUNDED = [0, 2**63 - 1]
RANGE_DEFAULTS = {"m": UNBOUNDED, "n": UNBOUNDED, "k": UNBOUNDED, "e": UNBOUNDED, "splits": None}


def tables_of(release):
    """Each table, with the folder of its recipes."""
    tables = [(json.loads(path.read_text()), path.parents[1]) for path in sorted(release.glob("*/tuning/*.json"))]
    assert tables
    return tables


def entries_by_recipe(table, folder, admit=None):
    entries = {}
    for recipe in (recipe for path in find_recipe_files([folder]) for recipe in load_recipes(path)):
        tuning = read_tuning(recipe, TARGETS[table["target"]], admit)
        assert not tuning.notes
        if own := [entry for entry in tuning.entries if entry.gpu == table["gpu"]]:
            entries[recipe.name] = own
    return entries


def as_json(entry):
    ranges = [{key: getattr(box, key) for key in RANGE_DEFAULTS} for box in entry.ranges]
    return {"plan": plan_to_json(entry.plan), "ranges": ranges}


def test_every_entry_applies(release):
    for table, folder in tables_of(release):
        stored = {}
        for raw in table["entries"]:
            ranges = [RANGE_DEFAULTS | box for box in raw["ranges"]]
            stored.setdefault(raw["recipe"], []).append({"plan": raw["plan"], "ranges": ranges})
        read = entries_by_recipe(table, folder, admit)
        assert_values_kept(folder.name, stored, {name: list(map(as_json, own)) for name, own in read.items()})


def test_a_pin_that_spells_out_the_released_defaults_is_the_same_plan(release, tmp_path):
    """So no default has changed, and every key is still read, even one that the tuner never wrote."""
    defaults = json.loads((release / "plan_defaults.json").read_text())
    for number, (table, folder) in enumerate(tables_of(release)):
        copy = shutil.copytree(folder, tmp_path / str(number), ignore=shutil.ignore_patterns("*.json"))
        pins = [
            {"recipe": raw["recipe"], "pinned": True, "note": "Mine.", "plan": defaults | raw["plan"]}
            for raw in table["entries"]
        ]
        (copy / "tuning" / "pins.json").write_text(json.dumps(table | {"entries": pins}))
        pinned, tuned = (
            {name: [entry.plan for entry in own] for name, own in entries_by_recipe(table, where).items()}
            for where in (copy, folder)
        )
        assert pinned
        assert pinned == tuned
