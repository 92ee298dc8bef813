"""An input that the epilogue reads in place in two domains."""

import pytest

from gemmforge.plan.candidates import fallback_chains, kernel_spec
from gemmforge.targets import TARGETS
from tests.support.inline import group, inline, tensor, within
from tests.support.simulated import assert_simulates

RECIPES = [
    inline(
        "x, y = split(acc, runs); out = x * z + y; sums = sum(acc, pair) * z",
        name="in_two_layouts",
        inputs={"z": tensor("f32", "m", "n/2")},
        groups={"runs": within(16), "pair": group("n", 2)},
        outputs={"out": "f32", "sums": "f32"},
    ),
    inline(
        "s = sum(acc, pair); out = acc * z[row(acc), col(acc)]; sums = s * z[row(s), col(s)]",
        name="at_two_widths",
        inputs={"z": tensor("bf16", "any", "any")},
        groups={"pair": group("n", 2)},
        outputs={"out": "f32", "sums": "f32"},
    ),
]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_only_one_of_its_reads_is_staged(recipe, target):
    for backend in ("cutedsl", "gluon"):
        plan = fallback_chains(recipe, TARGETS[target], backend)[0][0]
        schedule = kernel_spec(recipe, plan).schedule
        assert len(schedule.staged_reads) == len(schedule.direct_reads) == 1
    assert_simulates(recipe, plan)
