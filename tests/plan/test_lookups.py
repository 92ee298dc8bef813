"""How table lookups and random numbers share their work among a thread's columns."""

import itertools

import pytest

from gemmforge.plan.candidates import candidates, estimated_nanoseconds, fallback_chains, kernel_spec
from gemmforge.recipe.model import Size
from gemmforge.targets import TARGETS
from tests.support.inline import inline, tensor
from tests.support.prebuilt import recipes


def specs(recipe):
    return [kernel_spec(recipe, chain[0]) for chain in fallback_chains(recipe, TARGETS["sm_90a"], "cutedsl")]


@pytest.mark.parametrize(
    ("index", "period"),
    [
        ("row(acc), col(acc) % 16", 16),
        ("row(acc), col(acc) % 256", 256),
        ("row(acc), col(acc) % 24", 0),
        ("row(acc), (col(acc) + 1) % 16", 0),
        ("col(acc) // 16, col(acc) % 16", 0),
        ("col(acc), row(acc) % 16", 0),
    ],
)
def test_only_a_column_modulo_a_power_of_two_is_periodic(index, period):
    recipe = inline(f"out = acc + table[{index}]", inputs={"table": tensor("f32", "any", "any")})
    (lanes,) = specs(recipe)[0].schedule.direct_reads.values()
    assert lanes.period == period


@pytest.mark.parametrize("name", ["within_head", "within_96", "within_4", "rope", "qkv_norm_64"])
def test_a_periodic_lookup_has_constant_offsets_in_every_thread_and_subtile(name):
    lookups = [
        (lanes.period, spec.schedule.layouts[read.domain].cols)
        for spec in specs(recipes()[name])
        for read, lanes in spec.schedule.direct_reads.items()
        if lanes.period
    ]
    assert lookups or name == "within_96"
    for period, cols in lookups:
        for subtile, thread, offset in itertools.product(range(8), range(256), cols.offsets):
            first = subtile * cols.length + sum(stride for bit, stride in cols.strides if thread >> bit & 1)
            assert (first + offset) % period == first % period + offset % period
    assert all(cols.offsets[0] == 0 for _, cols in lookups)


def fixed_tile(recipe, sides):
    plans = candidates(recipe, TARGETS["sm_90a"], "cutedsl", Size(4096, 4096, 4096))
    fixed = (plan for plan in plans if plan.label.startswith(sides) and not (plan.least_width or plan.split_k))
    return kernel_spec(recipe, next(plan for plan in fixed if plan.swap_ab == (plan.consumers > 1)))


def names(reads):
    return {read.detail.name for read in reads}


def test_tables_that_serve_a_whole_tile_are_loaded_during_its_mainloop():
    wide, pingpong, *_, decode = (spec.schedule.early for spec in specs(recipes()["qkv_128"]))
    assert names(wide.lookups) == names(decode.lookups) == {"cos_table", "sin_table"} and not pingpong.lookups
    assert names(wide.preloads) == names(decode.preloads) == {"rstd", "position", "bq", "bk", "bv"}


@pytest.mark.parametrize(("period", "held"), [(8, True), (32, True), (256, False), (24, False)])
def test_a_lookup_is_held_only_if_every_subtile_reads_the_same(period, held):
    inputs = {"table": tensor("f32", "any", "any"), "place": tensor("i32", "m")}
    spec = fixed_tile(inline(f"out = acc + table[place, col(acc) % {period}]", inputs=inputs), "128x256")
    assert spec.plan.subtiles(1) > 1 and bool(spec.schedule.early.lookups) == held


def test_only_a_vector_along_the_side_of_the_pairs_is_spread_over_the_lanes():
    inputs = {"across": tensor("f32", "n"), "down": tensor("f32", "m"), "wide": tensor("i64", "n")}
    for spec in specs(inline("out = acc * across * down + wide", inputs=inputs)):
        assert names(spec.schedule.early.spread) == {"down" if spec.plan.swap_ab else "across"}


def test_a_tile_with_few_spare_registers_gets_narrower_subtiles_for_its_lookups():
    plain, rotated = (fixed_tile(recipes()[name], "192x128").plan for name in ("linear", "qkv_128"))
    assert (plain.tile_m, plain.subtile_m, rotated.tile_m, rotated.subtile_m) == (192, 32, 192, 16)


@pytest.mark.parametrize(("limit", "as_integers"), [("p", True), ("rates", True), ("acc", False)])
def test_uniform_is_compared_as_an_integer_with_a_limit_that_elements_share(limit, as_integers):
    inputs = {"seed": "int", "p": "float", "rates": tensor("f32", "m")}
    recipe = inline(f"out = where({limit} > uniform(seed, acc), p, acc * rates)", inputs=inputs)
    assert ("unit_interval" not in {value.op for value in specs(recipe)[0].schedule.program.values}) == as_integers


@pytest.mark.parametrize("name", ["qkv_128", "qkv_64", "qkv_norm_128"])
def test_a_short_k_does_not_hide_the_lookups_of_many_subtiles(name):
    recipe, size = recipes()[name], Size(8192, 4096, 2048, widths=(2048, 1024, 1024))
    plans = [spec.plan for spec in specs(recipe)]
    assert any(plan.swap_ab and plan.consumers > 1 for plan in plans)
    assert not min(plans, key=lambda plan: estimated_nanoseconds(recipe, plan, size)).swap_ab
