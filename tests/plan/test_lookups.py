"""How table lookups and random numbers share their work among a thread's columns."""

import itertools

import pytest

from gemmforge.plan.candidates import fallback_chains, kernel_spec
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


def test_a_decode_tile_loads_all_that_it_can_before_its_mainloop():
    wide, *_, decode = specs(recipes()["qkv_128"])
    assert {"cos_table", "position", "bq"} <= {read.detail.name for read in decode.schedule.preloads}
    assert {read.detail.name for read in wide.schedule.preloads} == {"rstd", "position"}


def test_a_tile_with_few_spare_registers_gets_narrower_subtiles_for_its_lookups():
    plain, rotated = (specs(recipes()[name])[2].plan for name in ("linear", "qkv_128"))
    assert (plain.tile_m, plain.subtile_m, rotated.tile_m, rotated.subtile_m) == (192, 32, 192, 16)


def test_philox_runs_once_for_the_columns_that_share_a_counter():
    schedule = specs(recipes()["dropout_residual"])[0].schedule
    registers = {value.op: schedule.registers(value) for value in schedule.program.values}
    assert 2 * registers["philox_words"] == registers["unit_interval"]


@pytest.mark.parametrize(("name", "offered"), [("qkv_128", True), ("qkv_64", False), ("dropout_residual", False)])
def test_swapped_ping_pong_is_no_default_where_it_doubles_the_epilogue(name, offered):
    assert any(spec.plan.swap_ab and spec.plan.consumers > 1 for spec in specs(recipes()[name])) == offered
