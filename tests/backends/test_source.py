"""Rendered source is part of the product: it is tidy, the same everywhere, and safe from what users call things."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gemmforge.backends.render import render
from gemmforge.errors import RecipeError
from gemmforge.paths import PACKAGE
from gemmforge.plan.candidates import fallback_chains
from gemmforge.recipe.load import find_recipe_files, load_recipes
from gemmforge.targets import BACKENDS, TARGETS
from tests.support.handwritten import catalogue
from tests.support.inline import group, inline, tensor
from tests.support.refusals import is_known_refusal

HOPPER = TARGETS["sm_90a"]
FAMILIES = {target.family: target for target in TARGETS.values()}
PLACES = [(target, backend) for target in FAMILIES.values() for backend in target.backends]
each_template = pytest.mark.parametrize(("target", "backend"), PLACES, ids=str)


def sources(target, backend):
    """On Hopper, the catalogue and the samples; elsewhere a third of them. Each takes the next of its chains."""
    samples = find_recipe_files([Path(__file__).parents[1] / "recipes" / "good"])
    recipes = [*catalogue(), *(recipe for path in samples for recipe in load_recipes(path))]
    for turn, recipe in enumerate(recipes if target == HOPPER else recipes[PLACES.index((target, backend)) % 3 :: 3]):
        if is_known_refusal(recipe, target, backend):
            continue
        chains = fallback_chains(recipe, target, backend)
        yield f"{recipe.name}_{turn}", render(recipe, chains[turn % len(chains)][0]).formatted().text


@each_template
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


def structure_of(text):
    """The module with each name replaced by the order in which its scope first binds it.

    Two modules have the same structure only if no name in one hides, or overwrites, what is distinct in the other.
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
    # The epilogue's arguments are also the fields of a named tuple, and some of them those of its buffers.
    [arguments] = [node for node in module.body if getattr(node, "name", "") == "EpilogueArguments"]
    fields = {field.target.id: f"field{place}" for place, field in enumerate(arguments.body)}
    for node in ast.walk(module):
        if isinstance(node, ast.Attribute):
            node.attr = fields.get(node.attr, node.attr)
        elif isinstance(node, ast.keyword):
            node.arg = fields.get(node.arg, node.arg)
        elif isinstance(node, ast.AnnAssign):
            node.target.id = fields.get(node.target.id, node.target.id)
    # Gluon's tables of parameters hold names as text.
    return [ast.dump(node) for node in module.body if not isinstance(getattr(node, "value", None), ast.Dict)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_users_names_never_collide_with_generated_code(backend):
    """Each name that the generated code uses is given to a value, an input or an output. The program stays the same."""
    plan = fallback_chains(using(), HOPPER, backend)[0][0]
    plain = render(using(), plan)
    wanted, tree = structure_of(plain.text), ast.parse(plain.text)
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
        assert structure_of(render(recipe, plan).text) == wanted, chosen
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


@each_template
def test_a_dense_kernel_holds_nothing_for_experts(target, backend):
    recipe = inline(outputs={"out": "bf16"})
    for chain in fallback_chains(recipe, target, backend):
        assert not re.search("expert|offsets\\b.*clamped|listed_row", render(recipe, chain[0]).text)


@pytest.mark.parametrize("target", [HOPPER, FAMILIES["tcgen05"]], ids=str)
def test_cutedsl_sets_up_only_the_barriers_that_it_uses(target):
    for name, text in sources(target, "cutedsl"):
        arrays = re.findall(r"init_barrier_array\((\w+_BARRIERS)", text)
        code = re.sub(r"(?m)^(#|\w+_BARRIERS = | +init_barrier_array).*", "", text)
        assert bool(arrays) == ("There is no mainloop" not in text), name
        assert set(arrays) == set(re.findall(r"\w+_BARRIERS", code)), name


@pytest.mark.parametrize(("divisor", "printed"), [("448", "(1 / 448)"), ("4", "0.25"), ("1e-4", "(1 / 0.0001)")])
def test_a_division_by_a_constant_stays_readable(divisor, printed):
    recipe = inline(f"out = acc / {divisor}")
    assert f"acc * {printed}" in render(recipe, fallback_chains(recipe, HOPPER, "gluon")[0][0]).text
