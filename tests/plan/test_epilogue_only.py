"""Kernels with no mainloop. tests/gpu/test_random_recipes.py checks their results."""

from dataclasses import replace

import pytest
import torch

from gemmforge.backends.explain import explain
from gemmforge.backends.render import render
from gemmforge.errors import Unsupported
from gemmforge.plan.candidates import admit, estimated_nanoseconds, fallback_chains
from gemmforge.plan.tables import plan_from_json, plan_to_json
from gemmforge.recipe.model import Size
from gemmforge.recipe.signature import signature_of
from gemmforge.runtime.binary import Binary
from gemmforge.runtime.function import Function
from gemmforge.targets import TARGETS
from tests.support.fake_driver import FakeGpu
from tests.support.families import recipe_named
from tests.support.inline import group, inline, tensor

HOPPER = TARGETS["sm_90a"]
X = tensor("bf16", "m", "n")


def default(recipe, backend="cutedsl"):
    ((plan, *_),) = fallback_chains(recipe, HOPPER, backend)
    return plan


@pytest.mark.parametrize("size", [Size(1, 2048, 0), Size(300, 5120, 0), Size(20000, 3072, 0)])
def test_it_is_the_choice_for_a_norm(size):
    recipe = recipe_named("rms_factors")
    plan = default(recipe)
    assert "there is no mainloop, since the epilogue does not read acc" in explain(recipe, plan)["plan"]
    assert plan_from_json(plan_to_json(plan), HOPPER) == plan
    assert estimated_nanoseconds(recipe, plan, size) < estimated_nanoseconds(recipe, default(recipe, "gluon"), size)


def test_it_is_refused_where_the_product_is_read():
    plan = default(inline("out = x", inputs={"x": X}))
    with pytest.raises(Unsupported, match="reads acc"):
        admit(inline("out = x + acc", inputs={"x": X}), plan)


@pytest.mark.parametrize(
    ("epilogue", "keys"),
    [
        ("out = x", {"outputs": {"out": {"dtype": "f32", "layout": "col"}}}),
        ("out = sum(x, g)", {"groups": {"g": group("n", 96)}}),
    ],
)
def test_the_kernel_with_a_mainloop_serves_what_it_does_not(epilogue, keys):
    assert not default(inline(epilogue, inputs={"x": X}, **keys)).epilogue_only


def test_a_call_needs_no_operand_and_clears_memory_only_for_an_absent_input(monkeypatch):
    recipe, fake = inline("out = x + y", inputs={"x": X, "y": X | {"default": 2}}), FakeGpu(monkeypatch)
    launch = replace(render(recipe, default(recipe)).launch, entry="alone")
    fake.add(launch, None)
    function = Function(signature_of(recipe), [Binary(launch, "sm_90a", "cutedsl", b"image")], fake.open)
    a, b, x = (torch.ones(size, dtype=torch.bfloat16) for size in ((40, 0), (128, 0), (40, 128)))
    for _ in range(2):
        function(a, b, x, None)
    monkeypatch.delattr(torch, "zeros")
    for _ in range(2):
        function(a, b, x, x)
    values = [each["values"] for each in fake.launches]
    assert [each["has_y"] for each in values] == [0, 0, 1, 1]
    assert all(each["in_y_pointer"] and each["in_y_extent0"] == 1 for each in values[:2])
    assert not fake.errors
