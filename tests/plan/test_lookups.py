"""How table lookups and random numbers share their work among a thread's columns."""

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
