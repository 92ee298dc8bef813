"""Several weights and several products: their rules, their tiles, and their source in the simulator."""

import json

import pytest

from gemmforge.plan.candidates import fallback_chains, kernel_spec
from gemmforge.plan.scheduler import work_of
from gemmforge.recipe import serial
from gemmforge.recipe.model import Size
from gemmforge.recipe.signature import signature_of
from gemmforge.recipe.sizes import checked_size
from gemmforge.runtime.dispatch import Chip, geometry
from gemmforge.targets import TARGETS
from tests.support.families import MAINLOOPS
from tests.support.inline import inline
from tests.support.parts_recipes import parts_recipes, terms_recipes
from tests.support.recipe_text import MINIMAL, assert_refused, load
from tests.support.refusals import is_known_refusal
from tests.support.simulated import assert_simulates

RECIPES = parts_recipes() | terms_recipes()
HOPPER = TARGETS["sm_90a"]
TWO = "a: bf16\nb: {dtype: bf16, parts: [x, y]}\noutputs: {out: bf16}\n"
GROUPS = "groups: {g: {axis: n, size: 2, order: chunked}}\n"
GATED = f"{TWO}epilogue: |\n  x, y = parts(acc)\n  out = x * y\n"


@pytest.mark.parametrize("name", RECIPES)
def test_hoppers_tiles_and_another_family(name):
    recipe, turn = RECIPES[name], list(RECIPES).index(name)
    assert_simulates(recipe, fallback_chains(recipe, HOPPER, "gluon")[turn % 2 - 1][0])
    others = [TARGETS[each] for each in MAINLOOPS if not is_known_refusal(recipe, TARGETS[each], "gluon")]
    assert_simulates(recipe, fallback_chains(recipe, others[turn % len(others)], "gluon")[-1][0])


@pytest.mark.parametrize("name", ["parts_mixed", "terms_parts"])
def test_a_stored_recipe_keeps_them(name):
    stored = serial.from_json(json.loads(json.dumps(serial.to_json(RECIPES[name]))))
    assert (signature_of(stored), stored.shapes) == (signature_of(RECIPES[name]), RECIPES[name].shapes)


def test_the_order_of_arguments():
    assert str(signature_of(RECIPES["terms_parts"]).for_inspect()).startswith("(a, x, y, z, a2, b2, a3, b3, bias, c,")
    assert "*, wq_scale, wq_zero, wk_scale, wk_zero," in str(signature_of(RECIPES["parts_w4a16"]).for_inspect())


@pytest.mark.parametrize(
    ("name", "widths", "tiles"),
    [("parts_apart", (257, 1, 256), 4), ("parts_gated", (129, 129), 2), ("parts_unused", (999, 8, 999), 1)],
)
def test_each_segment_starts_a_tile_and_an_unused_weight_gets_none(name, widths, tiles):
    recipe = RECIPES[name]
    launch = kernel_spec(recipe, fallback_chains(recipe, HOPPER, "gluon")[0][0]).launch
    assert launch.tile[1] == 256
    assert (
        geometry(launch, work_of(recipe, Size(1, sum(widths), 64, widths=widths)), Chip(132, lambda _: 132)).blocks
        == tiles
    )


def test_a_size_divides_as_the_recipes_first_does():
    recipe = load(f"{TWO}terms: 2\nshapes: [{{m: 1, n: [96, 32], k: [64, 8]}}]")
    assert checked_size(recipe, Size(5, 256, 32)) == Size(5, 256, 32, widths=(192, 64), further=(8,))


def test_the_word_parts_is_not_reserved():
    assert inline("parts = acc; out = parts") and load(
        f"{MINIMAL}epilogue: |\n  def parts(x):\n    return x\n  out = parts(acc)"
    )


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (TWO.replace("[x, y]", "‸[x]"), "2 to 4 parts, not 1"),
        (TWO.replace("[x, y]", "‸[]"), "2 to 4 parts, not 0"),
        (TWO.replace("[x, y]", "‸x"), "must be a list"),
        (TWO.replace("[x, y]", "[‸x, x]"), "is taken"),
        (TWO.replace("[x, y]", "[x, ‸out]"), "is taken"),
        (TWO.replace("[x, y]", "[x, ‸n]"), "something else in a shape"),
        (TWO.replace("a: bf16", "a: {dtype: bf16, ‸parts: [p, q]}"), "Only b has parts"),
        (f"{TWO}inputs: {{‸x: float}}", "another argument"),
        (f"{TWO}inputs: {{c: {{shape: ‸[z], dtype: f32}}}}", "A part's width is x or y"),
        (f"{MINIMAL}epilogue: x, out = ‸parts(acc)", "b has no parts"),
        (f"{TWO}epilogue: out = 1 + ‸parts(acc)", "several values"),
        (f"{GATED}  out = x ‸+ acc", "only the second belongs to one part"),
        (f"{GATED}  out, _ = ‸parts(x)", "belongs to x already"),
        (f"{TWO}{GROUPS}epilogue: out, _ = ‸split(acc, g)", "with parts(x) first"),
        (f"{GATED}shapes: [{{m: 1, k: 8, n: ‸[8, 16]}}]", "x and y meet"),
        (f"{TWO}shapes: [{{m: 1, k: 8, n: ‸[8, 8, 8]}}]", "b has 2 parts"),
        (f"{TWO}shapes: [{{m: 1, k: 8, n: ‸7}}]", "List the widths"),
        (f"{MINIMAL}shapes: [{{m: 1, n: 8, k: ‸[8, 8]}}]", "`terms` is 1"),
        (f"{MINIMAL}terms: ‸4", "1 to 3 terms"),
        (f"{MINIMAL}terms: ‸2\ngather: true", "as an [m, n] input"),
        ("a: e4m3\nb: e4m3\nterms: ‸2\noutputs: {out: bf16}", "quantised"),
        (f"{MINIMAL}terms: 2\ninputs: {{‸a2: float}}", "another argument"),
    ],
)
def test_a_bad_recipe(text, phrase):
    assert_refused(text, phrase)
