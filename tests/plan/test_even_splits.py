"""Stream-K with even splits, which the families beyond Hopper have: when it is chosen, and what it gives."""

from dataclasses import replace

import pytest
import torch

from gemmforge.errors import Unsupported
from gemmforge.oracle import reference_function
from gemmforge.plan.candidates import admit, fallback_chains, kernel_spec
from gemmforge.recipe.model import Size
from gemmforge.runtime.dispatch import Chip, Work, geometry
from gemmforge.runtime.stream_k import Cut
from gemmforge.simulator import simulated_function
from gemmforge.targets import TARGETS, Card
from gemmforge.verify import make_arguments
from tests.support.families import MAINLOOPS, NARROW, plans_of, recipe_named
from tests.support.inline import inline

OTHERS = [target for target in TARGETS.values() if target.family != "wgmma"]


def fastest(target, work):
    """The plan and the grid, with one CTA on each SM."""
    recipe, chip = recipe_named("linear"), Chip(target.card.sms, lambda cluster: target.card.sms // cluster)
    plans = [plans[0] for plans in fallback_chains(recipe, target, "gluon")]
    grids = [(plan, geometry(kernel_spec(recipe, plan).launch, work, chip)) for plan in plans]
    return min(grids, key=lambda pair: pair[1].nanoseconds)


@pytest.mark.parametrize("target", OTHERS, ids=str)
def test_decoding_spreads_short_tiles_over_the_chip(target):
    """A quarter of Thor's SMs already take all that its memory gives."""
    plan, grid = fastest(target, Work(8, 12 * target.card.sms // 128 * 128, 16384))
    assert plan.tile_m == 16 and grid.stream_k.even_splits > 1
    assert grid.blocks >= target.card.sms // (4 if target.name == "sm_110a" else 2)


@pytest.mark.parametrize("target", OTHERS, ids=str)
def test_a_large_product_takes_a_large_tile_whole(target):
    plan, grid = fastest(target, Work(16384, 8192, 4096))
    assert plan.tile_m >= 128 and plan.tile_n >= 128 and not grid.stream_k.shared_tiles
    assert plan.cluster == (2 if target.family == "tcgen05" else 1)


@pytest.mark.parametrize("target", [target for target in OTHERS if target.family == "mma_sync"], ids=str)
def test_cutedsls_largest_tile_shares_a_small_last_wave_unless_that_spills(target):
    recipe, sms = recipe_named("linear"), target.card.sms
    first, second, *_ = fallback_chains(recipe, target, "cutedsl")[0]
    assert (first.tile_m, first.tile_n, first.stream_k) == (128, 256, True)
    assert second == replace(first, stream_k=False)
    launch, chip = kernel_spec(recipe, first).launch, Chip(sms, lambda cluster: sms)
    shared = [geometry(launch, Work(128 * tiles, 256, 8192), chip).stream_k.shared_tiles for tiles in (sms, sms + 2)]
    assert shared == [0, 2]


def test_costs_follow_the_cards_published_rates():
    card = Card("", 100, 1.5, 300, 2000)
    large, decoding = Work(16384, 8192, 4096), Work(8, 65536, 8192)

    def gain(work, **rates):
        before, after = (
            fastest(replace(TARGETS["sm_80"], card=each), work)[1] for each in (card, replace(card, **rates))
        )
        return before.nanoseconds / after.nanoseconds

    assert gain(large, teraflops=150) == pytest.approx(0.5, abs=0.05)
    assert gain(large, gigabytes_per_second=1000) == pytest.approx(1, abs=0.02)
    assert gain(decoding, gigabytes_per_second=1000) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("target", MAINLOOPS)
@pytest.mark.parametrize("name", ["three_terms", "moe_down", "bmm", "mxfp8", "w4a16"])
def test_every_cut_gives_the_exact_sum(target, name):
    """Terms of unequal lengths end inside splits, and some splits have none of a term."""
    recipe, plan = recipe_named(name), plans_of(target, name, NARROW)[0]
    experts, further = 1 if recipe.problem == "dense" else 2, (2 * plan.tile_k + 8, 40)[: recipe.terms - 1]
    arguments = make_arguments(
        recipe, Size(19, 136, 5 * plan.tile_k, experts, further=further), "cpu", layer="integers"
    )
    function, wanted = simulated_function(recipe, plan), reference_function(recipe)(**arguments)
    assert function.binaries[0].launch.most_even_splits
    for ways, ctas in ((2, None), (3, 2), (16, 3)):
        assert torch.equal(function.pinned(most_clusters=ctas, cut=Cut(ways, False))(**arguments), wanted)


@pytest.mark.parametrize("target", MAINLOOPS)
@pytest.mark.parametrize(
    "keys", [{"batch_invariant": True}, {"problem": "ragged_k"}, {"a": "f16", "acc": "f16"}], ids=str
)
def test_some_recipes_have_none(target, keys):
    recipe = inline(**keys)
    plans = [plans[0] for plans in fallback_chains(recipe, TARGETS[target], "gluon")]
    assert not any(plan.stream_k for plan in plans)
    with pytest.raises(Unsupported, match="stream-K serves no"):
        admit(recipe, replace(plans[-1], stream_k=True))
