"""Kernels and reference share the IR, so the reference must agree with code that does not."""

import pytest
import torch

from gemmforge.oracle import problem, reference_function
from gemmforge.oracle.formats import encode
from gemmforge.recipe.model import Size
from gemmforge.verify import check_call, legal_size, make_arguments
from tests.support.handwritten import assert_matches, catalogue, run_handwritten

every_recipe = pytest.mark.parametrize("recipe", catalogue(), ids=lambda recipe: recipe.name)


def arguments_for(recipe):
    size = Size(5, 5200, 24) if recipe.name == "rope" else Size(133, 300, 168, 3)
    return make_arguments(recipe, legal_size(recipe, size), "cpu", seed=1)


@every_recipe
def test_reference_matches_handwritten(recipe):
    arguments = arguments_for(recipe)
    assert_matches(recipe, reference_function(recipe)(**arguments), run_handwritten(recipe, arguments), slack=1e-12)


@every_recipe
def test_verifier_accepts_handwritten_f32_and_bounds_it(recipe):
    arguments = arguments_for(recipe)
    values = run_handwritten(recipe, arguments, torch.float32)
    results = [encode(value.double(), output.dtype) for output, value in zip(recipe.outputs, values, strict=True)]
    verdict = check_call(recipe, arguments, results)
    assert verdict.ok and verdict.unbounded == 0, verdict


@pytest.mark.parametrize("recipe", [r for r in catalogue() if r.name in ("gelu_backward", "lm_head")], ids=["m", "n"])
def test_blocks_of_rows_change_nothing(recipe, monkeypatch):
    arguments = arguments_for(recipe)
    monkeypatch.setattr(problem, "_PART_ELEMENTS", 7000)
    results = reference_function(recipe)(**arguments)
    assert_matches(recipe, results, run_handwritten(recipe, arguments), slack=1e-12)
    assert check_call(recipe, arguments, results).ok


def test_the_comparison_sees_one_step():
    recipe = next(recipe for recipe in catalogue() if recipe.name == "linear")
    arguments = arguments_for(recipe)
    result = reference_function(recipe)(**arguments)
    result.view(torch.int16)[7, 9] += 2
    with pytest.raises(AssertionError, match=r"1 wrong; \(7, 9\)"):
        assert_matches(recipe, result, run_handwritten(recipe, arguments), slack=1e-12)
