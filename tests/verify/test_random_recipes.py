from itertools import product

import pytest
import torch

from gemmforge.dtypes import DTYPES
from gemmforge.epilogue import ir
from gemmforge.epilogue.ops import POINTWISE, REDUCTIONS
from gemmforge.oracle import reference_function
from gemmforge.recipe.model import Size
from gemmforge.runtime.launch import Launch
from gemmforge.verify import check_function, expect, legal_size, make_arguments
from tests.support.random_recipes import POWERS_OF_TWO, random_recipe, random_recipe_text

PROBLEMS = [
    {},
    {"problem": "batched"},
    {"problem": "ragged_k"},
    {"problem": "ragged_m", "gather": True, "scatter": True},
    {"gather": True},
    {"scatter": True},
]


def test_a_seed_gives_one_recipe():
    assert random_recipe_text(3) == random_recipe_text(3) != random_recipe_text(4)


def test_they_use_the_whole_language():
    recipes = [random_recipe(seed) for seed in range(200)]
    nodes = [node for recipe in recipes for node in ir.in_order(recipe.program.results.values())]

    def found(kind, key):
        return {key(node) for node in nodes if isinstance(node, kind)}

    assert found(ir.Pointwise, lambda node: node.op) == set(POINTWISE)
    assert found(ir.Reduce, lambda node: (node.op, node.group.axis)) == {(op, x) for op in REDUCTIONS for x in "mn"}
    sizes = {(size, axis) for size in POWERS_OF_TWO for axis in "mn"} - {(256, "m")}
    assert found(ir.Reduce, lambda node: (node.group.size, node.group.axis)) == sizes
    for kind in (ir.Split, ir.Join):
        assert len(found(kind, lambda node: (node.group.size, node.group.chunked, node.group.run > 1))) == 6
    assert found(ir.Read, lambda node: (node.input.default is None, node.input.column_major)) == {
        *product((0, 1), (0, 1))
    }
    assert {len(recipe.row_lists) for recipe in recipes} >= {0, 1}
    assert {recipe.terms for recipe in recipes} == {1, 2, 3}
    assert {len(segment) for recipe in recipes for segment in recipe.segments} == {1, 2}
    assert found(ir.Total, lambda node: (node.axis, node.shape == ir.Shape())) == {*product("mn", (False, True))}
    assert found(ir.Broadcast, lambda node: node.axis) == found(ir.Coordinate, lambda node: node.axis) == {"m", "n"}
    assert found(ir.Read, lambda node: len(node.args)) == {0, 1, 2}
    assert {output.dtype for recipe in recipes for output in recipe.outputs} == set(DTYPES.values())
    assert len({(recipe.layout, recipe.a.dtype) for recipe in recipes}) == 8


@pytest.mark.parametrize("seed", range(24))
def test_the_reference_lies_within_narrow_bounds(seed):
    recipe = random_recipe(seed, any_size=seed % 5 == 0, **PROBLEMS[seed % len(PROBLEMS)])
    verdict = check_function(recipe, reference_function(recipe), Launch((), (), (32, 64, 16)), "cpu", "tiny", stages=2)
    assert verdict.ok and verdict.unbounded < 0.01, f"{verdict}\n{recipe.text}"


@pytest.mark.parametrize("seed", range(3))
def test_bounds_never_wait_for_the_device(seed):
    """A meta tensor has no data to wait for, and refuses to mix with one on the CPU."""
    recipe = random_recipe(seed)
    given = make_arguments(recipe, legal_size(recipe, Size(40, 72, 16)), "cpu")
    expected = expect(recipe, {name: x.to("meta") if torch.is_tensor(x) else x for name, x in given.items()})
    results = expected.signature.allocate(expected.signature.check(expected.values), "meta")
    assert all(bounds.count_wrong(result).is_meta for bounds, result in zip(expected.bounds, results, strict=True))
