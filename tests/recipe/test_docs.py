import re
from pathlib import Path

import pytest

from gemmforge.dtypes import DTYPES
from gemmforge.epilogue.forms import FUNCTIONS
from gemmforge.recipe.load import recipes_from_text
from gemmforge.recipe.schema import GroupKeys, InputKeys, RecipeKeys, WeightKeys
from gemmforge.recipe.serial import fingerprint
from gemmforge.targets import TARGETS
from tests.support.families import recipe_named
from tests.support.recipe_text import OPERANDS, load

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "recipes.md").read_text()
TUTORIAL = (DOCS / "epilogues.md").read_text()
LESSONS = dict(re.findall(r"^## [^\n]*`(\w+)`\n\n```yaml\n(.*?)```", TUTORIAL, re.DOTALL | re.MULTILINE))


def test_the_reference_examples_load():
    examples = re.findall(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL)
    assert [len(recipes_from_text(example)) for example in examples] == [1, 1, 4]


def test_every_example_of_the_tutorial_is_a_lesson():
    assert len(LESSONS) == TUTORIAL.count("```yaml") > 0


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_is_its_catalogue_recipe(name):
    operands = "a: bf16\n" if LESSONS[name].startswith("b:") else OPERANDS
    assert fingerprint(load(operands + LESSONS[name])) == fingerprint(recipe_named(name))


def test_every_word_of_the_language_is_documented():
    spellings = [alias for dtype in DTYPES.values() for alias in dtype.aliases]
    words = [*RecipeKeys.model_fields, *WeightKeys.model_fields, *DTYPES, *spellings, *TARGETS]
    assert [word for word in words if f"`{word}`" not in REFERENCE] == []
    assert {*FUNCTIONS, *InputKeys.model_fields, *GroupKeys.model_fields} <= set(re.findall(r"\w+", TUTORIAL))
