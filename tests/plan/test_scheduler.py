"""Work tiles and their ranges of K, in every family's simulated kernel."""

import re
from dataclasses import replace

import pytest
import torch

from gemmforge.backends.render import render
from gemmforge.plan.candidates import fallback_chains, kernel_spec
from gemmforge.plan.families import planner_of
from gemmforge.recipe.model import Size
from gemmforge.runtime.binary import Binary
from gemmforge.runtime.dispatch import Chip, Work, geometry
from gemmforge.simulator import SimulationError, function_over, simulated_function
from gemmforge.targets import TARGETS
from gemmforge.verify import check_call, make_arguments
from tests.support.families import MAINLOOPS, NARROW, plans_of, recipe_named
from tests.support.inline import inline, tensor
from tests.support.samples import PROBLEMS

HOPPER = TARGETS["sm_90a"]
EVERY_MAINLOOP = ("sm_90a", *MAINLOOPS)


def pingpong(recipe):
    shape = replace(
        fallback_chains(recipe, HOPPER, "gluon")[0][0], tile_m=64, tile_n=64, warps=4, consumers=2, stages=3
    )
    return planner_of(HOPPER, "gluon").fit(recipe, shape)


def many_tiles(recipe):
    """Each simulated CTA gets several tiles. With a ragged K, their lengths are from 0 to more than the pipeline's."""
    arguments = make_arguments(recipe, Size(130, 130, 500, 1 if recipe.problem == "dense" else 5), "cpu", 0, "integers")
    if recipe.problem == "ragged_k":
        arguments["offsets"] = torch.tensor([3, 3, 270, 400, 500], dtype=torch.int32)
    return arguments


@pytest.mark.parametrize(
    "keys", [{}, PROBLEMS["batched"], PROBLEMS["all"], PROBLEMS["ragged_k"] | {"layout": "tn"}], ids=str
)
def test_pingpong_consumers_skip_each_others_stages(keys):
    recipe = inline(**keys)
    arguments = many_tiles(recipe)
    assert check_call(recipe, arguments, simulated_function(recipe, pingpong(recipe))(**arguments)).ok


def test_skipping_a_tiles_own_length_is_caught():
    """That is right only while all tiles are equally long."""
    recipe = inline(problem="ragged_k", layout="tn")
    source = render(recipe, pingpong(recipe))
    text, count = re.subn(r"steps_at\(scheduler, previous\)", "steps_at(scheduler, index)", source.text)
    assert count == 1
    with pytest.raises(SimulationError):
        function_over(recipe, [Binary(source.launch, "sm_90a", "gluon", text.encode())])(**many_tiles(recipe))


@pytest.mark.parametrize("target", EVERY_MAINLOOP)
@pytest.mark.parametrize("name", ["matmul_tn_bf16", "indexed", "routed_w4a16", "mxfp8"])
def test_an_empty_k_takes_one_step_of_zeros(target, name):
    recipe = recipe_named(name)
    arguments = make_arguments(recipe, Size(20, 64, 0, 1 if recipe.problem == "dense" else 2), "cpu", 0, "integers")
    result = simulated_function(recipe, plans_of(target, name, NARROW)[0])(**arguments)
    assert check_call(recipe, arguments, result).ok


@pytest.mark.parametrize("target", ["sm_90a", "sm_89", "sm_100a", "gfx950", "gfx1250"])
def test_a_chunk_of_b_may_start_inside_a_block_of_scales(target):
    recipe = recipe_named("gated_blockwise")
    arguments = make_arguments(recipe, Size(3, 384, 256), "cpu", 0, "random")
    result = simulated_function(recipe, plans_of(target, "gated_blockwise", NARROW)[0])(**arguments)
    assert check_call(recipe, arguments, result).ok


def test_a_ping_pong_tile_with_inputs_is_narrowed_less_readily_over_many_waves():
    recipe = inline("out = acc + c", inputs={"c": tensor("bf16", "m", "n")}, outputs={"out": "bf16"})
    launch = kernel_spec(recipe, fallback_chains(recipe, HOPPER, "cutedsl")[0][0]).launch
    costs = tuple(replace(cost, stall=0) for cost in launch.cost.by_tile)
    unstalled = replace(launch, cost=replace(launch.cost, by_tile=costs))
    chip = Chip(132, lambda cluster: 132 // cluster)

    def widths(m):
        return [geometry(each, Work(m, 5120, 5120), chip).tile.tile_m for each in (launch, unstalled)]

    assert all(own == other for own, other in map(widths, (100, 300, 380)))
    many_waves = [widths(m) for m in range(3000, 9000, 500)]
    assert all(own >= other for own, other in many_waves) and any(own > other for own, other in many_waves)
