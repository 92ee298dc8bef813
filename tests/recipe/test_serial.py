import json
import pickle
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from gemmforge.epilogue.ir import in_order
from gemmforge.recipe.load import load_recipe, recipes_from_text
from gemmforge.recipe.serial import fingerprint, from_json, to_json
from tests.support.operand_recipes import operand_recipes
from tests.support.recipe_text import load, with_epilogue

RICH = with_epilogue(
    "x, y = split(acc + bias, halves)\n"
    "z = cast(x, f16) / amax(y, block) + table[rows, col(x)] * alpha\n"
    "out = where(mask & True, join(z, -0.0, halves), -inf)",
    "{out: {dtype: e4m3, layout: col}, z: f32}",
).replace("b: bf16", "b: {dtype: u4, scale: {dtype: bf16, block: [1, 128]}, zero: true}")


def test_round_trip():
    recipe = load(RICH)
    again = from_json(json.loads(json.dumps(to_json(recipe), allow_nan=False, sort_keys=True)))
    for field in fields(recipe):
        if field.name != "program":
            assert getattr(again, field.name) == getattr(recipe, field.name)
    before, after = recipe.program, again.program
    assert (list(after.results), after.multiples) == (list(before.results), before.multiples)
    for old, new in zip(in_order(before.results.values()), in_order(after.results.values()), strict=True):
        assert (repr(new), after.names.get(new)) == (repr(old), before.names.get(old))


def test_every_form_of_operand_and_output_comes_back():
    for recipe in operand_recipes().values():
        again = from_json(json.loads(json.dumps(to_json(recipe))))
        assert (again.a, again.b, again.outputs) == (recipe.a, recipe.b, recipe.outputs)


def test_a_worker_gets_the_same_dtypes():
    recipe = operand_recipes()["tf32_tn"]
    assert pickle.loads(pickle.dumps(recipe)).a.dtype is recipe.a.dtype


def test_no_folder_is_stored(tmp_path):
    (tmp_path / "kernel.yaml").write_text(RICH)
    assert to_json(load_recipe(tmp_path / "kernel.yaml")) == to_json(load(RICH))


def test_other_formats_and_damage_are_refused():
    data = to_json(load(RICH))
    with pytest.raises(ValueError, match="format 2"):
        from_json(data | {"format": 2})
    with pytest.raises(ValueError, match="damaged"):
        from_json(data | {"nodes": data["nodes"][:3]})


def test_wording_leaves_the_fingerprint_alone():
    reworded = RICH.replace("halves", "two").replace("x, y =", "unused = exp(acc)  # note\n  x,y=")
    (other,) = recipes_from_text("name: other\ndoc: Hi.\ntargets: sm_80\nshapes: [{m: 2, n: 2, k: 2}]\n" + reworded)
    assert fingerprint(other) == fingerprint(load(RICH))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("-0.0", "0.0"),
        ("amax", "amin"),
        ("x, y =", "y, x ="),
        ("size: 128", "size: 64"),
        (", order: chunked", ""),
        (", layout: col", ""),
        ("z: f32", "z: f16"),
        ("[1, 128]", "[1, 64]"),
        ("bias", "shift"),
        ("a: bf16", "a: bf16\nfast_math: true"),
        ("a: bf16", "a: bf16\ngather: true"),
    ],
)
def test_meaning_changes_the_fingerprint(old, new):
    assert fingerprint(load(RICH.replace(old, new))) != fingerprint(load(RICH))


@pytest.mark.parametrize(("module", "absent"), [("serial", "yaml pydantic torch"), ("load", "torch triton numpy")])
def test_imports_stay_light(module, absent):
    code = f"import sys, gemmforge.recipe.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True).split()
    assert not set(loaded) & set(absent.split())
