"""Rendered source is part of the product: it is tidy, the same everywhere, and safe from what users call things."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gemmforge.backends.render import render
from gemmforge.errors import RecipeError, Unsupported
from gemmforge.paths import PACKAGE
from gemmforge.plan.candidates import fallback_chains
from gemmforge.recipe.load import find_recipe_files, load_recipes
from gemmforge.targets import BACKENDS, TARGETS
from tests.support.handwritten import catalogue
from tests.support.inline import group, inline, tensor

HOPPER = TARGETS["sm_90a"]
FAMILIES = {target.family: target for target in TARGETS.values()}
PLACES = [(target, backend) for target in FAMILIES.values() for backend in target.backends]
each_skeleton = pytest.mark.parametrize(("target", "backend"), PLACES, ids=str)


def sources(target, backend):
    """On Hopper, the catalogue and the samples; elsewhere a third of them. Each takes the next of its chains."""
    samples = find_recipe_files([Path(__file__).parents[1] / "recipes" / "good"])
    recipes = [*catalogue(), *(recipe for path in samples for recipe in load_recipes(path))]
    for turn, recipe in enumerate(recipes if target == HOPPER else recipes[PLACES.index((target, backend)) % 3 :: 3]):
        try:
            chains = fallback_chains(recipe, target, backend)
        except Unsupported:
            assert recipe.b.dtype.bits < 16 or recipe.b.transform != "none" or recipe.problem != "dense"
            continue
        yield f"{recipe.name}_{turn}", render(recipe, chains[turn % len(chains)][0]).text


@each_skeleton
def test_it_passes_the_linter_and_names_no_path_or_time(target, backend, tmp_path):
    for name, text in sources(target, backend):
        assert str(PACKAGE.parent) not in text
        assert not re.search(r"(?<![\w)\]])/\w+/\w+|\b20\d\d-\d\d|\b\d\d:\d\d:\d\d|\{%", text), name
        (tmp_path / f"{name}.py").write_text(text)
    assert len(list(tmp_path.iterdir())) > 5
    rules = ["--isolated", "--no-cache", "--line-length", "120", "--select", "E,F,W", "--output-format", "concise"]
    linter = subprocess.run([sys.executable, "-m", "ruff", "check", *rules, tmp_path], capture_output=True, text=True)
    assert linter.returncode == 0, linter.stdout + linter.stderr


def using(value="value", vector="vector", number="number", result="result", doc="Plain."):
    return inline(
        f"{value} = exp(acc + {vector}) * {number}; {result} = {value} / sum({value} * row({value}), g__)",
        doc=doc,
        inputs={vector: tensor("f32", "n"), number: "float"},
        groups={"g__": group("n", 16)},
        outputs={result: "bf16"},
    )


def skeleton_of(text):
    """The module with each name replaced by the order in which its scope first binds it.

    Two modules have the same skeleton only if no name in one hides, or overwrites, what is distinct in the other.
    """
    module = ast.parse(text)
    for function in (node for node in module.body if isinstance(node, ast.FunctionDef)):
        nodes = list(ast.walk(function))
        bound = [node.arg for node in nodes if isinstance(node, ast.arg)]
        bound += [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        order = {name: f"local{place}" for place, name in enumerate(dict.fromkeys(bound))}
        for node in nodes:
            if isinstance(node, ast.arg):
                node.arg = order[node.arg]
            elif isinstance(node, ast.Name):
                node.id = order.get(node.id, node.id)
    # Gluon's tables of parameters hold names as text.
    return [ast.dump(node) for node in module.body if not isinstance(getattr(node, "value", None), ast.Dict)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_users_names_never_collide_with_generated_code(backend):
    """Each name that the generated code uses is given to a value, an input or an output. The program stays the same."""
    plan = fallback_chains(using(), HOPPER, backend)[0][0]
    plain = render(using(), plan)
    wanted, tree = skeleton_of(plain.text), ast.parse(plain.text)
    [epilogue] = [node for node in tree.body if getattr(node, "name", "") == "epilogue"]
    seen = sorted({node.id for node in ast.walk(epilogue) if isinstance(node, ast.Name)} | {"gl", "cute", "M", "λ"})
    stems = sorted(set(re.findall(r"\b(?:in|to)_(\w+)", plain.text)))  # arguments get these prefixes
    names = [name for name in dict.fromkeys([*seen, *stems, "float"]) if name.isidentifier() and name != "acc"]
    rendered = 0
    for turn in range(len(names)):
        chosen = [names[(turn + step) % len(names)] for step in range(4)]
        try:
            recipe = using(*chosen)
        except RecipeError:  # an input may not be called `a`, nor a value `exp` while that is called
            continue
        assert skeleton_of(render(recipe, plan).text) == wanted, chosen
        rendered += 1
    assert rendered > len(names) // 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_doc_stays_a_comment(backend):
    doc = '""" {{ 6 * 7 }} {% raw %} <script>\nimport os\r__import__("os")\u2028x = 1 \\\n-*- coding: utf-7 -*-'
    plan = fallback_chains(using(), HOPPER, backend)[0][0]
    text = render(using(doc=doc), plan).text
    assert "{{ 6 * 7 }}" in text
    assert ast.dump(ast.parse(text.encode())) == ast.dump(ast.parse(render(using(), plan).text))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_epilogue_is_printed_in_the_users_names(backend):
    recipe = using("logit", "bias", "temperature", "share")
    text = render(recipe, fallback_chains(recipe, HOPPER, backend)[0][0]).text
    [epilogue] = [node for node in ast.parse(text).body if getattr(node, "name", "") == "epilogue"]
    assigned = {node.targets[0].id for node in epilogue.body if isinstance(getattr(node, "targets", [0])[0], ast.Name)}
    assert {"logit", "bias", "share"} <= assigned
