"""The PyTorch baselines must compute what the recipe does, or their times mean nothing."""

from dataclasses import replace

import pytest
import torch

from benchmarks.handwritten import lm_head
from gemmforge.bench import idioms, pytorch
from gemmforge.bench.product import product_of
from gemmforge.dtypes import E2M1, E8M0
from gemmforge.oracle import maths, reference_function
from gemmforge.oracle.formats import decode, encode
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import load_recipe, recipes_from_text
from gemmforge.recipe.model import Size
from gemmforge.verify import legal_size, make_arguments
from tests.support.handwritten import catalogue, run_whole
from tests.support.inline import inline, tensor
from tests.support.prebuilt import language_recipes
from tests.support.random_recipes import random_recipe
from tests.support.total_recipes import total_recipes

CATALOGUE = catalogue()


@pytest.fixture(autouse=True)
def _the_kernels_random_numbers(monkeypatch):
    def rand(seed, batch, row, column, device):
        return maths.POINTWISE["philox"](*map(torch.as_tensor, (seed, batch, row, column))).float()

    monkeypatch.setattr(idioms, "rand", rand)


def baseline(recipe, size, epilogue=None):
    product = product_of(recipe)
    if product.name.startswith(("torch._scaled_mm", "torch._int_mm")):
        pytest.skip("needs a GPU: PyTorch has no such product on the CPU")
    epilogue = epilogue or pytorch.define(pytorch.source(recipe, size, product.fuses_bias))
    arguments = make_arguments(recipe, size, "cpu", layer="integers")
    expected = run_whole(reference_function(recipe), recipe, arguments)
    expected = expected if isinstance(expected, tuple) else (expected,)
    return product.around(recipe, size, epilogue), (arguments, product.prepare(arguments)), expected


def share_near(recipe, got, expected):
    """The least share of an output's elements that is as near as working in bf16 allows."""
    shares = []
    for output, found, right in zip(recipe.outputs, got, expected, strict=True):
        assert (found.shape, found.dtype) == (right.shape, right.dtype)
        assert (found.mT if output.column_major else found).is_contiguous()
        found, right = (decode(each, output.dtype).double() for each in (found, right))
        scale = right.abs().nan_to_num(0, 0, 0).mean().item()
        near = torch.isclose(
            found, right, rtol=0.14 if output.dtype.bits == 8 else 0.04, atol=0.04 * scale, equal_nan=True
        )
        shares.append(near.double().mean().item())
    return min(shares)


@pytest.mark.parametrize("size", [Size(128, 256, 32), Size(37, 328, 16)], ids=["whole", "ragged"])
@pytest.mark.parametrize("recipe", CATALOGUE, ids=lambda recipe: recipe.name)
def test_the_catalogue_agrees_with_the_reference(recipe, size):
    size = size if recipe.problem == "dense" else replace(size, k=64, e=2)
    function, arguments, expected = baseline(recipe, legal_size(recipe, size, aligned=recipe.problem != "dense"))
    assert share_near(recipe, function(*arguments), expected) > 0.93


def test_random_epilogues_agree_with_the_reference():
    for seed in range(60):
        recipe = random_recipe(seed)
        function, arguments, expected = baseline(recipe, legal_size(recipe, Size(64 + seed % 2, 256, 16)))
        assert share_near(recipe, function(*arguments), expected) > 0.8, recipe.epilogue  # bf16 flips some ties


@pytest.mark.parametrize(
    "keys",
    [
        "problem: batched, inputs: {bias: {shape: [e, n], dtype: bf16}}",
        "problem: ragged_m, gather: true, scatter: true, inputs: {bias: {shape: [e, n], dtype: bf16}}",
        "problem: ragged_k, inputs: {bias: {shape: [e, m], dtype: f32}}",
        "b: {dtype: u4, scale: {dtype: bf16, block: [1, 32]}, zero: true}, inputs: {bias: {shape: [n], dtype: bf16}}",
        "b: {dtype: bf16, transform: intra_warp}, inputs: {bias: float}",
    ],
)
def test_other_problems_and_operands_agree_with_the_reference(keys):
    b = "" if keys.startswith("b:") else "b: bf16,"
    (recipe,) = recipes_from_text(
        f"{{name: x, a: bf16, {b} {keys}, epilogue: out = acc + bias, outputs: {{out: bf16}}}}"
    )
    function, arguments, expected = baseline(recipe, Size(32, 48, 64, 1 if recipe.problem == "dense" else 2))
    assert share_near(recipe, function(*arguments), expected) == 1


@pytest.mark.parametrize("problem", ["dense", "batched", "ragged_m"])
def test_an_output_is_scattered_by_its_own_list(problem):
    recipe = inline(
        "q = acc; k = acc",
        problem=problem,
        inputs={"slot": tensor("i64", *["e"] * (problem != "dense"), "m")},
        outputs={"q": "bf16", "k": {"dtype": "bf16", "scatter": "slot"}},
    )
    function, arguments, expected = baseline(recipe, Size(32, 48, 64, 1 if problem == "dense" else 2))
    assert share_near(recipe, function(*arguments), expected) == 1


@pytest.mark.parametrize(
    "name",
    ["parts_mixed", "parts_whole", "parts_w4a16", "terms_parts", "terms_three", "terms_batched", *total_recipes()],
)
def test_parts_terms_and_totals_agree_with_the_reference(name):
    recipe = language_recipes()[name]
    size = legal_size(recipe, Size(32, 64, 128, 1 if recipe.problem == "dense" else 2), aligned=True)
    function, arguments, expected = baseline(recipe, size)
    assert share_near(recipe, function(*arguments), expected) > 0.8


def test_a_bias_goes_into_the_product_and_no_group_is_copied_out():
    text = pytorch.source(load_recipe(RECIPES / "swiglu_fp8.yaml"), Size(64, 512, 64), fuses_bias=True)
    assert "product(inputs[0])" in text
    assert "repeat_interleave" not in text


@pytest.mark.parametrize("name", ["swiglu_fp8", "qk_norm", "addmm"])
def test_it_compiles_as_one_graph(name):
    function, arguments, _ = baseline(load_recipe(RECIPES / f"{name}.yaml"), Size(16, 256, 16))
    torch.compiler.reset()
    compiled = torch.compile(function, backend="eager", fullgraph=True, dynamic=False)
    for found, right in zip(compiled(*arguments), function(*arguments), strict=True):
        assert torch.equal(found.float(), right.float())


def test_the_handwritten_lm_head_gives_the_same_loss():
    function, arguments, (partial, picked) = baseline(load_recipe(RECIPES / "lm_head.yaml"), Size(64, 256, 16), lm_head)
    found = function(*arguments)
    inside = (arguments[0]["target"] >= 0) & (arguments[0]["target"] < 256)
    torch.testing.assert_close(found[0], partial, rtol=0.02, atol=0.02)
    torch.testing.assert_close(found[1][inside, 0], picked.sum(-1)[inside], rtol=0.02, atol=0.02)


def test_narrow_stores_match_the_formats():
    values = torch.arange(-56, 56)[None] / 8
    assert torch.equal(
        decode(idioms.pack_nibbles(idioms.to_e2m1(values)), E2M1), decode(encode(values.double(), E2M1), E2M1)
    )
    positive = values.abs() + 0.125
    assert torch.equal(idioms.to_e8m0(positive).float(), encode(positive.double(), E8M0).float())
