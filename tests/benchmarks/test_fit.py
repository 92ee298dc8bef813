import statistics
from dataclasses import replace

import pytest

from benchmarks.fit import Races, fit, fit_sizes, fitted_plans
from benchmarks.model_sizes import draw, projections
from benchmarks.suite import load_suite
from gemmforge.plan.candidates import kernel_spec
from gemmforge.plan.families.wgmma.fitted_cost import RATES
from gemmforge.plan.tables import plan_to_json
from gemmforge.runtime.dispatch import Chip, Work, geometries
from tests.support.prebuilt import recipes


def test_a_draw_follows_its_seed_and_spans_the_batch_sizes():
    sizes = draw(5, 1000)
    assert sizes == draw(5, 1000) != draw(6, 1000) and len(set(sizes)) == 1000
    assert all((size.n, size.k) in projections() for size in sizes)
    assert sizes[0].m < 3 and sizes[-1].m > 8000 and 40 < statistics.median(size.m for size in sizes) < 400


@pytest.mark.parametrize("name", RATES)
def test_nothing_is_fitted_to_a_reported_size(name):
    least = 300 if name == "direct" else 100
    fitted = {size for _, size in fit_sizes(name)}
    assert len(fitted) > least and not fitted & {row.size for one in load_suite() for row in one.rows}


@pytest.mark.parametrize(
    ("name", "recipe", "wrong_by", "within"), [("direct", "linear", 2, 0.03), ("promoted", "fp8_blockwise", 0.5, 0.08)]
)
def test_the_fit_recovers_the_rates_that_made_the_timings(name, recipe, wrong_by, within):
    """In a promoted step, the threads' rates can stand in for some of the MMAs'."""
    rates, chip = RATES[name], Chip(132, lambda cluster: 132 // cluster)
    plans = fitted_plans(recipes()[recipe])[: 1 if name == "direct" else 8]
    launches = {plan: kernel_spec(recipes()[recipe], plan).launch for plan in plans}

    def timed(size):
        for plan, launch in launches.items():
            for grid in list(geometries(launch, Work(size.m, size.n, size.k), chip))[::3]:
                tile = grid.tile or plan
                yield {
                    "plan": plan_to_json(plan),
                    "tile": grid.tile and launch.dynamic_tiles.index(grid.tile),
                    "tiling": [tile.tile_m, tile.tile_n, plan.tile_k, grid.cluster_m, grid.cluster_n, grid.splits],
                    "clusters": grid.blocks // grid.cluster,
                    "stream_k": grid.stream_k,
                    "microseconds": grid.nanoseconds / 1e3,
                }

    sizes = draw(7, 12)
    races = Races(
        [{"recipe": recipe, "work": {"m": s.m, "n": s.n, "k": s.k}, "launches": list(timed(s))} for s in sizes],
        chip.sms,
    )
    assert max(races.losses(rates)) == 1 < max(races.losses(replace(rates, flops=rates.flops * wrong_by)))
    assert abs(fit(races, replace(rates, flops=rates.flops * 0.8)).flops / rates.flops - 1) < within
