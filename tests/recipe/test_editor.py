import json
from pathlib import Path

import pytest
import yaml

from gemmforge.errors import RecipeError
from gemmforge.paths import RECIPES
from gemmforge.recipe.editor import json_schema
from gemmforge.recipe.load import find_recipe_files, load_file
from tests.support.recipe_text import MINIMAL, load

Draft202012Validator = pytest.importorskip("jsonschema").Draft202012Validator

SCHEMA = json.loads((RECIPES / "recipe.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
SAMPLES = Path(__file__).parents[1] / "recipes"


def test_the_file_is_current():
    Draft202012Validator.check_schema(SCHEMA)
    assert json_schema() == SCHEMA, "run: python -m gemmforge.recipe.editor > recipes/recipe.schema.json"


@pytest.mark.parametrize("path", find_recipe_files([RECIPES, SAMPLES / "good"]), ids=lambda path: path.stem)
def test_it_accepts_the_catalogue(path):
    assert load_file(path)
    VALIDATOR.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    "more",
    [
        "layout: NT",
        "acc: Torch.Float32",
        "name: no",
        "fast_math: 'Yes'",
        "inputs:\ngroups:\nshapes:\ntargets:\nmatrix:",
        "inputs: {x: float, y: {shape: [any, 64], dtype: e4m3_float8}}",
        "inputs: {x: {dtype: Int, default: -1}, y: {shape: [m, n], dtype: f32, default: -.inf, layout: col}}",
        "groups: {g: {axis: 1, size: '128', order: Interleaved}}",
        "targets: [SM90, sm_100, gfx942]",
        "targets: {sm_90: CuTeDSL, sm_80: [gluon], gfx950: }",
    ],
)
def test_it_accepts_what_people_type(more):
    load(MINIMAL + more)
    VALIDATOR.validate(yaml.safe_load(MINIMAL + more))


@pytest.mark.parametrize(
    "more",
    [
        "epilog: out = acc",
        "layout: nx",
        "acc: f33",
        "name: ../x",
        "inputs: {x: f32}",
        "inputs: {x-y: float}",
        "inputs: {x: {shape: [n]}}",
        "inputs: {x: {dtype: float}}",
        "inputs: {x: {shape: [n], dtype: f32, default: zero}}",
        "groups: {g: {axis: n, size: 48}}",
        "targets: [sm_91]",
        "targets: {sm_90a: triton}",
        "shapes: [{m: 0, n: 1, k: 1}]",
    ],
)
def test_it_refuses_what_the_loader_refuses(more):
    with pytest.raises(RecipeError):
        load(MINIMAL + more)
    assert not VALIDATOR.is_valid(yaml.safe_load(MINIMAL + more))
