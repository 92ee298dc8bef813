import statistics
from dataclasses import replace

from benchmarks.fit import Races, dynamic_plans, fit, fit_sizes
from benchmarks.model_sizes import draw, projections
from benchmarks.suite import load_suite
from gemmforge.plan.candidates import kernel_spec
from gemmforge.plan.families.wgmma.fitted_cost import RATES
from gemmforge.plan.tables import plan_to_json
from gemmforge.runtime.dispatch import Work, geometries
from tests.support.prebuilt import recipes


def test_a_draw_follows_its_seed_and_spans_the_batch_sizes():
    sizes = draw(5, 1000)
    assert sizes == draw(5, 1000) != draw(6, 1000) and len(set(sizes)) == 1000
    assert all((size.n, size.k) in projections() for size in sizes)
    assert sizes[0].m < 3 and sizes[-1].m > 8000 and 40 < statistics.median(size.m for size in sizes) < 400


def test_nothing_is_fitted_to_a_reported_size():
    fitted = {size for _, size in fit_sizes()}
    assert len(fitted) > 300 and not fitted & {row.size for one in load_suite() for row in one.rows}


def test_the_fit_recovers_the_rates_that_made_the_timings():
    recipe, races = recipes()["linear"], []
    plan = dynamic_plans(recipe)[0]
    launch = kernel_spec(recipe, plan).launch
    for size in draw(7, 12):
        launches = [
            {
                "plan": plan_to_json(plan),
                "tile": launch.dynamic_tiles.index(grid.tile),
                "tiling": [grid.tile.tile_m, grid.tile.tile_n, plan.tile_k, grid.cluster_m, grid.cluster_n, 1],
                "clusters": grid.blocks // grid.cluster,
                "microseconds": grid.nanoseconds / 1e3,
            }
            for grid in list(geometries(launch, Work(size.m, size.n, size.k), lambda cluster: 132 // cluster))[::3]
        ]
        races.append({"recipe": "linear", "size": [size.m, size.n, size.k], "launches": launches})
    timed, wrong = Races(races, 132), replace(RATES, flops=RATES.flops * 2)
    assert max(timed.losses(RATES)) == 1 < max(timed.losses(wrong))
    assert abs(fit(timed, replace(RATES, flops=RATES.flops * 0.8)).flops / RATES.flops - 1) < 0.03
