"""Stream-K's schedule and fixup, as the kernels print them."""

import random
from dataclasses import replace

import pytest

from gemmforge.backends.render import render
from gemmforge.errors import Unsupported
from gemmforge.plan.candidates import admit, candidates, fallback_chains
from gemmforge.recipe.model import Size
from gemmforge.runtime.binary import Binary
from gemmforge.runtime.dispatch import MULTICASTS, Chip, Pins, Work, geometries, geometry
from gemmforge.runtime.integers import ceil_div
from gemmforge.runtime.stream_k import CUTS, Cut
from gemmforge.targets import DEFAULT_TARGET
from tests.support.inline import inline
from tests.support.stream_k_in_software import Grid, leaves

CHIP = Chip(132, lambda cluster: 132 // cluster)
KINDS = {
    "persistent": lambda plan: plan.cluster == 1 and not plan.split_k,
    "multicast": lambda plan: plan.cluster > 1,
    "split-K": lambda plan: plan.split_k and not plan.least_width,
    "dynamic": lambda plan: plan.least_width,
}


def source_of(kind):
    plans = candidates(inline(), DEFAULT_TARGET, "cutedsl", Size(4096, 4096, 4096))
    return render(inline(), next(plan for plan in plans if plan.stream_k and KINDS[kind](plan)))


def check(text, launch, seed):
    """Gives the schedule. One CTA after another is the order in which a kernel that waits would hang."""
    draw = random.Random(seed)
    work = Work(draw.randint(1, 1200), draw.randint(1, 1500), draw.randint(1, 6000))
    tile = draw.randrange(len(launch.dynamic_tiles)) if launch.dynamic_tiles else None
    multicast = draw.choice(MULTICASTS) if launch.dynamic_tiles else None
    grid = geometry(
        launch, work, CHIP, Pins(1, draw.randint(4, 12), tile, multicast, draw.choice(CUTS[: draw.choice((1, 7))]))
    )
    rows, cols = (grid.tile.tile_m, grid.tile.tile_n) if grid.tile else launch.tile[:2]
    corners = {(m0, n0) for m0 in range(0, work.m, rows) for n0 in range(0, work.n, cols)}
    memory, results = {}, []
    for choose in (draw.choice, draw.choice, lambda running: running[0], lambda running: running[-1]):
        run = Grid(text, Binary(launch, "sm_90a", "cutedsl"), grid, work, lambda: draw.choice((0, 1, 2, 2**64 - 1)))
        run.memory = memory  # as the allocator hands the same block out again
        results.append(run.run(choose))
        assert corners <= set(results[-1])
        for total in results[-1].values():
            assert sorted(step for leaf in leaves(total) for step in leaf) == [*range(ceil_div(work.k, launch.tile[2]))]
    assert all(result == results[0] for result in results), "the order of additions depends on the order of CTAs"
    return grid.stream_k


@pytest.mark.parametrize("kind", KINDS)
def test_each_step_is_added_once_and_in_one_order_whichever_cta_comes_last(kind):
    source = source_of(kind)
    schedules = [check(source.text, source.launch, seed) for seed in range(40)]
    assert {each.splits for each in schedules} >= {2, 3, 4} and max(each.rests for each in schedules) > 2


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("BOOL(split < 2)", "BOOL(split < 3)"),
        ("zero + I64(splits - 1)", "zero + I64(1)"),
        ("counter ^ COUNTER_ZERO", "0"),
        ("spare_index + turn * spares", "spare_index + turn"),
        ("+ cluster_rank()\n    counter", "\n    counter"),
        ('ptx("@$0 st.relaxed', 'print and ("@$0 st.relaxed'),
    ],
)
def test_a_planted_bug_is_caught(right, wrong):
    source = source_of("multicast")
    assert source.text.count(right) == 1
    with pytest.raises((AssertionError, TypeError)):
        for seed in range(40):
            check(source.text.replace(right, wrong), source.launch, seed)


def test_the_shared_wave_takes_little_more_than_its_share_of_a_tile():
    launch = source_of("persistent").launch
    for tiles in range(133, 264):
        work = Work(launch.tile[0], tiles * launch.tile[1], 2**20)
        *_, shared = geometries(launch, work, CHIP)
        assert 0 < shared.stream_k.longest(0) / work.steps(launch.tile[2]) < tiles % 132 / 132 + 0.17


def test_a_grid_that_is_only_limited_shares_nothing():
    launch, work = source_of("persistent").launch, Work(128, 256 * 7, 2**17)
    assert geometry(launch, work, CHIP).stream_k.shared_tiles
    assert not geometry(launch, work, CHIP, Pins(most_clusters=5)).stream_k.shared_tiles
    assert geometry(launch, work, CHIP, Pins(most_clusters=5, cut=Cut(1, True))).stream_k.shared_tiles


@pytest.mark.parametrize(
    "keys", [{"batch_invariant": True}, {"problem": "ragged_m"}, {"problem": "ragged_k"}, {"a": "f16", "acc": "f16"}]
)
def test_some_recipes_have_none(keys):
    recipe = inline(**keys)
    plans = [plan for chain in fallback_chains(recipe, DEFAULT_TARGET, "cutedsl") for plan in chain]
    assert not any(plan.stream_k for plan in plans)
    with pytest.raises(Unsupported, match="stream-K serves no"):
        admit(recipe, replace(next(plan for plan in plans if plan.consumers == 1), stream_k=True))
