"""Kernels and reference share the IR, so the reference must agree with code that does not."""

import re

import pytest
import torch
from torch.nn import functional as F

from gemmforge.oracle import problem, reference_function
from gemmforge.oracle.formats import encode
from gemmforge.recipe.model import Size
from gemmforge.verify import check_call, legal_size, make_arguments
from tests.support.handwritten import assert_matches, catalogue, run_handwritten, run_whole

every_recipe = pytest.mark.parametrize("recipe", catalogue(), ids=lambda recipe: recipe.name)


def arguments_for(recipe):
    size = Size(5, 5200, 24) if recipe.name == "rope" else Size(133, 300, 168, 3)
    # On random data an fp8 product's bound is so wide that, once it is quantised again, a few elements have none.
    layer = "integers" if recipe.name == "moe_up_fp8" else "random"
    return make_arguments(recipe, legal_size(recipe, size), "cpu", seed=1, layer=layer)


def slack_of(recipe):
    """A literal is an f32, and PyTorch's own derivative of GELU has its two constants in float64."""
    return 2**-22 if recipe.name == "gelu_backward" else 1e-12


@every_recipe
def test_reference_matches_handwritten(recipe):
    arguments = arguments_for(recipe)
    assert_matches(
        recipe,
        run_whole(reference_function(recipe), recipe, arguments),
        run_handwritten(recipe, arguments),
        slack_of(recipe),
    )


@every_recipe
def test_verifier_accepts_handwritten_f32_and_bounds_it(recipe):
    arguments = arguments_for(recipe)
    values = run_handwritten(recipe, arguments, torch.float32)
    results = [encode(value.double(), output.dtype) for output, value in zip(recipe.outputs, values, strict=True)]
    verdict = check_call(recipe, arguments, results)
    assert verdict.ok and verdict.unbounded == 0, verdict


@pytest.mark.parametrize(
    "recipe", [r for r in catalogue() if r.name in ("gelu_backward", "lm_head", "fp8_amax")], ids=lambda r: r.name
)
def test_blocks_of_rows_change_nothing(recipe, monkeypatch):
    arguments = arguments_for(recipe)
    monkeypatch.setattr(problem, "_PART_ELEMENTS", 7000)
    results = reference_function(recipe)(**arguments)
    assert_matches(recipe, results, run_handwritten(recipe, arguments), slack_of(recipe))
    assert check_call(recipe, arguments, results).ok


def test_the_comparison_sees_one_step():
    recipe = next(recipe for recipe in catalogue() if recipe.name == "linear")
    arguments = arguments_for(recipe)
    result = reference_function(recipe)(**arguments)
    result.view(torch.int16)[7, 9] += 2
    with pytest.raises(AssertionError, match=r"1 wrong; \(7, 9\)"):
        assert_matches(recipe, result, run_handwritten(recipe, arguments), slack=1e-12)


def named(name):
    return next(recipe for recipe in catalogue() if recipe.name == name)


def test_the_loss_that_lm_head_documents_is_cross_entropy():
    recipe = named("lm_head")
    a, b, target = arguments_for(recipe).values()
    target = target.clamp(0, len(b) - 1).index_fill(0, torch.tensor([0, 7]), -100)
    partial, picked = reference_function(recipe)(a, b, target)
    formula = re.search(r"torch\.where\(.*, 0\)", recipe.doc)[0]
    loss = eval(formula, {"torch": torch, "target": target, "partial": partial, "picked": picked})
    torch.testing.assert_close(loss, F.cross_entropy(a.float() @ b.float().T, target, reduction="none"))


def test_the_order_that_rope_documents_gives_the_rotation_of_transformers():
    recipe = named("rope")
    given = make_arguments(recipe, Size(5, 256, 24), "cpu")
    given["position"] = torch.tensor([0, 1, 2, 36, 37], dtype=torch.int32)

    def reordered(w):
        return eval(re.search(r"w\.unflatten.*\)", recipe.doc)[0])

    heads = (given["a"].float() @ given["b"].float().T).view(5, 2, 128)
    cos, sin = (F.pad(given[name], (0, 0, 0, 1))[given["position"]].repeat(1, 2)[:, None] for name in list(given)[3:])
    wanted = heads * cos + torch.cat((-heads[..., 64:], heads[..., :64]), -1) * sin
    found = reference_function(recipe)(**given | {"b": reordered(given["b"])})
    torch.testing.assert_close(found, reordered(wanted.flatten(1).T).T.bfloat16())
    assert not found[4].any()
