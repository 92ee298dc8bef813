"""Lanes divide the groups of a reduction whose result is only stored."""

from collections import Counter

import pytest

from gemmforge.plan.candidates import fallback_chains, kernel_spec
from gemmforge.targets import TARGETS
from tests.support.inline import group, inline


def schedules(epilogue, axis, size):
    recipe = inline(epilogue, groups={"g": group(axis, size)})
    return [kernel_spec(recipe, plan).schedule for plan, *_ in fallback_chains(recipe, TARGETS["sm_90a"], "cutedsl")]


def holders(layout):
    """How many threads hold each element, if threads that differ only in bits which it ignores count once."""
    places = Counter((row, col) for row in layout.rows.offsets for col in layout.cols.offsets)
    steps = [(stride, 0) for _, stride in layout.rows.strides] + [(0, stride) for _, stride in layout.cols.strides]
    for down, across in steps:
        places += Counter({(row + down, col + across): count for (row, col), count in places.items()})
    return places


@pytest.mark.parametrize(("axis", "size"), [("n", 8), ("n", 64), ("n", 96), ("m", 4), ("m", 64)])
def test_every_group_keeps_one_holder_and_threads_hold_fewer(axis, size):
    fewer = []
    for schedule in schedules("out = sum(acc, g)", axis, size):
        (value,) = schedule.reductions
        layout = schedule.layouts[value.domain]
        rows, cols = layout.shape
        assert holders(layout) == {(row, col): 1 for row in range(rows) for col in range(cols)}
        fewer.append(layout.registers < schedule.layouts[value.args[0].domain].of_domain(value.domain).registers)
    assert any(fewer)


def test_a_result_that_is_fed_back_stays_in_every_lane_of_its_group():
    for schedule in schedules("out = acc / sum(acc, g)", "n", 64):
        (value,) = schedule.reductions
        assert schedule.layouts[value.domain] == schedule.layouts[value.args[0].domain].of_domain(value.domain)
