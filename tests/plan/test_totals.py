"""Reductions over whole rows and columns: their rules, their launches, and their source in the simulator."""

import json
from dataclasses import replace

import pytest
import torch

from gemmforge.backends.explain import explain
from gemmforge.backends.render import render
from gemmforge.plan.candidates import fallback_chains
from gemmforge.recipe import serial
from gemmforge.recipe.model import Size
from gemmforge.recipe.signature import signature_of
from gemmforge.runtime.binary import Binary
from gemmforge.runtime.function import Function
from gemmforge.runtime.launch import from_json, to_json
from gemmforge.simulator.device import function_over
from gemmforge.targets import TARGETS
from gemmforge.verify import check_function, make_arguments
from tests.support.fake_driver import FakeGpu
from tests.support.families import MAINLOOPS, recipe_named
from tests.support.recipe_text import OPERANDS, assert_refused
from tests.support.simulated import assert_simulates
from tests.support.total_recipes import total_recipes

HOPPER = TARGETS["sm_90a"]
DECLARED = f"""{OPERANDS}inputs: {{bias: {{shape: [n], dtype: f32}}}}
groups: {{across: {{axis: n, size: all}}, down: {{axis: m, size: All}}}}
"""


def narrowest(recipe, target=HOPPER):
    return fallback_chains(recipe, target, "gluon")[-1][0]


@pytest.mark.parametrize("name", total_recipes())
def test_hoppers_tiles_and_another_family(name):
    recipe, turn = total_recipes()[name], list(total_recipes()).index(name)
    assert_simulates(recipe, fallback_chains(recipe, HOPPER, "gluon")[turn % 2 - 1][0])
    assert_simulates(recipe, narrowest(recipe, TARGETS[MAINLOOPS[turn % len(MAINLOOPS)]]))


@pytest.mark.parametrize(
    ("right", "wrong"), [("if phase == 1:", "if phase == 2:"), ("(arguments.n - 1) >> 6", "(arguments.n - 9) >> 6")]
)
def test_the_verifier_catches_a_wrong_finish(right, wrong):
    recipe = recipe_named("residual_norm")
    source = render(recipe, narrowest(recipe))
    assert right in source.text
    binary = Binary(source.launch, "sm_90a", "gluon", source.text.replace(right, wrong).encode())
    verdict = check_function(recipe, function_over(recipe, [binary]), source.launch, "cpu", "tiny")
    assert {failure.output for failure in verdict.failures} == {"rstd"}


def test_each_call_launches_its_phases_in_turn_on_its_own_workspace(monkeypatch):
    recipe, fake = recipe_named("fp8_amax"), FakeGpu(monkeypatch)
    launch = replace(render(recipe, narrowest(recipe)).launch, entry="totals")
    assert from_json(json.loads(json.dumps(to_json(launch)))) == launch
    fake.add(launch, None)
    function = Function(signature_of(recipe), [Binary(launch, "sm_90a", "gluon", b"image")], fake.open)
    given, held = make_arguments(recipe, Size(40, 128, 64), "cpu"), []
    for _ in range(3):
        held += [function(**given), torch.empty(40, 2), torch.empty(40)]
    values = [each["values"] for each in fake.launches]
    assert [each["phase"] for each in values] == [0, 1, 2] * 3
    assert [each["to_peak_pointer"] for each in values[2::3]] == [peak.data_ptr() for _, peak in held[::3]]
    for name in (name for name in values[0] if "workspace" in name and name.endswith("pointer")):
        assert all(len({each[name] for each in values[first : first + 3]}) == 1 for first in (0, 3, 6))
    assert not fake.errors


def test_a_stored_recipe_keeps_them_and_explain_names_the_launches():
    recipe = total_recipes()["total_nested"]
    assert serial.fingerprint(serial.from_json(serial.to_json(recipe))) == serial.fingerprint(recipe)
    sections = explain(recipe, narrowest(recipe))
    assert {"peak: e4m3[]", "share: f32[M]"} <= set(sections["shapes"])
    assert "launch 4 makes [M]: share" in sections["further launches"]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("epilogue: out = acc ‸- sum(acc, across)\noutputs: {out: f32}", "pass it to the next recipe"),
        ("epilogue: out = sum(acc, across) ‸+ bias\noutputs: {out: f32}", "cannot be fed back"),
        ("epilogue: out = acc ‸/ amax(amax(acc, across), down)\noutputs: {out: f32}", "cannot be fed back"),
        ("epilogue: out = ‸sum(sum(acc, across), across)\noutputs: {out: f32}", "varies along n"),
        ("epilogue: out, _ = split(acc, ‸across)\noutputs: {out: f32}", '"across" is all along n'),
        ("epilogue: out = sum(acc, across)\noutputs: {out: {dtype: f32, layout: ‸col}}", "lacks an axis"),
        ("epilogue: out = sum(acc, down)\noutputs: {out: {dtype: ‸u4}}", "lacks an axis"),
        ("epilogue: out = sum(bias, across)\n‸outputs: {out: f32}", "no output depends"),
    ],
)
def test_a_bad_recipe(text, phrase):
    assert_refused(DECLARED + text, phrase)
