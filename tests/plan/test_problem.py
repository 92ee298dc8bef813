"""Batched, ragged and indexed problems on Hopper: every tile's source in the simulator, and the choice among tiles."""

import warnings
from dataclasses import replace

import pytest

from gemmforge.errors import Unsupported
from gemmforge.plan.candidates import admit, candidates, estimated_nanoseconds, fallback_chains, kernel_spec
from gemmforge.recipe.model import Size
from gemmforge.runtime.dispatch import Chip, Pins, Work, geometry
from gemmforge.runtime.views import SlowPathWarning
from gemmforge.simulator import simulated_function
from gemmforge.targets import TARGETS
from gemmforge.verify import check_call, make_arguments
from tests.support.inline import group, inline, tensor
from tests.support.random_recipes import random_recipe
from tests.support.samples import PROBLEMS
from tests.support.simulated import assert_simulates

HOPPER = TARGETS["sm_90a"]


def defaults(recipe, backend="gluon"):
    return [chain[0] for chain in fallback_chains(recipe, HOPPER, backend)]


@pytest.mark.parametrize("kind", ["batched", "ragged_m", "ragged_k", "all"])
@pytest.mark.parametrize("chain", [0, 1, -1], ids=["wide", "square", "swapped"])
def test_inputs_per_expert_with_several_outputs(kind, chain):
    recipe = inline(
        "gate, up = split(acc + bias, pair); y = relu(gate) * up + skip; peak = amax(y, block); out = y + row(y)",
        inputs={"bias": tensor("f32", "e", "n"), "skip": tensor("bf16", "m", "n/2")},
        groups={"pair": group("n", 2, "chunked"), "block": group("n", 16)},
        outputs={"out": "bf16", "peak": "f32"},
        **PROBLEMS[kind],
    )
    assert_simulates(recipe, defaults(recipe)[chain])


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(PROBLEMS, 100)))
def test_random_epilogues(seed, kind):
    recipe = random_recipe(seed, **PROBLEMS[kind])
    plans = defaults(recipe)
    assert_simulates(recipe, plans[seed % len(plans)])


@pytest.mark.parametrize("kind", ["ragged_m", "all"])
def test_column_major_outputs_start_at_any_row(kind):
    recipe = inline(outputs={"out": {"dtype": "bf16", "layout": "col"}}, **PROBLEMS[kind])
    assert_simulates(recipe, defaults(recipe)[0])


@pytest.mark.parametrize(("kind", "layout"), [("ragged_m", "tn"), ("gather", "tt"), ("ragged_k", "nt")])
def test_an_operand_that_is_contiguous_along_its_ragged_axis_is_copied_unless_it_is_a_transpose(kind, layout):
    recipe = inline(layout=layout, **PROBLEMS[kind])
    function = simulated_function(recipe, defaults(recipe)[-1])
    arguments = make_arguments(recipe, Size(40, 24, 72, 1 if kind == "gather" else 3), "cpu", 0, "integers")
    turned = {name: arguments[name].mT.contiguous().mT for name in ("ab" if kind == "ragged_k" else "a")}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert check_call(recipe, arguments, function(**arguments | turned)).ok
    with pytest.warns(SlowPathWarning, match="`a` is copied"):
        assert check_call(recipe, arguments, function(**arguments)).ok


@pytest.mark.parametrize("backend", ["cutedsl", "gluon"])
@pytest.mark.parametrize(("rows_each", "tile_rows"), [(1, (16,)), (8, (16,)), (512, (128, 256)), (2048, (128, 256))])
def test_the_tile_follows_the_rows_of_an_expert(backend, rows_each, tile_rows):
    recipe, size = inline(problem="ragged_m", outputs={"out": "bf16"}), Size(128 * rows_each, 1536, 2048, 128)
    best = min(defaults(recipe, backend), key=lambda plan: estimated_nanoseconds(recipe, plan, size))
    assert best.tile_m in tile_rows


@pytest.mark.parametrize(("rows", "experts"), [(5, 256), (17 * 40, 40), (100, 1)])
def test_a_grid_that_splits_k_has_a_cluster_for_every_tile_of_any_routing(rows, experts):
    recipe = inline(problem="ragged_m")
    launch = kernel_spec(recipe, defaults(recipe, "cutedsl")[-1]).launch
    grid = geometry(launch, Work(rows, launch.tile[1], 4096, experts, "ragged_m"), Chip(1, lambda _: 1), Pins(2))
    singles = min(rows, experts) - 1  # the worst routing gives one row to each expert but the last
    assert grid.blocks // grid.cluster >= singles + -(-(rows - singles) // launch.tile[0])


@pytest.mark.parametrize(
    ("kind", "change", "reason"),
    [("gather", {"cluster_n": 2}, "gathered rows"), ("ragged_k", {"split_k": True}, "cannot be split")],
)
def test_plans_that_cannot_serve_a_problem_are_refused(kind, change, reason):
    recipe = inline(**PROBLEMS[kind])
    offered = candidates(recipe, HOPPER, "cutedsl", Size(512, 512, 512, 4))
    plain = next(plan for plan in offered if plan.consumers * plan.cluster == 1 and not plan.split_k)
    with pytest.raises(Unsupported, match=reason):
        admit(recipe, replace(plain, **change))


LISTED = {
    "epilogue": "gate, up = split(acc + c, pair); out = gate - up + bias; kept = gate; few = amax(up, block)",
    "groups": {"pair": group("n", 2, "chunked"), "block": group("n", 16)},
    "outputs": {
        "kept": {"dtype": "bf16", "scatter": "slot"},
        "out": "bf16",
        "few": {"dtype": "f32", "scatter": "slot"},
    },
}


@pytest.mark.parametrize(
    ("kind", "target", "chain"),
    [
        *[(kind, "sm_90a", turn % 2 - 1) for turn, kind in enumerate(PROBLEMS)],
        ("ragged_m", "sm_90a", 0),
        ("ragged_m", "sm_100a", -1),
        ("ragged_m", "gfx1250", -1),
        ("all", "gfx1250", -1),
    ],
)
def test_row_lists_defaults_and_column_major_inputs_in_every_problem(kind, target, chain):
    expert = ["e"] * ("problem" in PROBLEMS[kind])
    inputs = {
        "slot": tensor("i64", *expert * (kind != "ragged_k"), "m"),
        "c": tensor("bf16", "m", "n") | {"layout": "col", "default": 1},
        "bias": tensor("f32", *expert, "n/2") | {"default": -2},
    }
    recipe = inline(**LISTED, inputs=inputs, **PROBLEMS[kind])
    assert_simulates(recipe, fallback_chains(recipe, TARGETS[target], "gluon")[chain][0])
