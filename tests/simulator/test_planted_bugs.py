"""Each family's rendered source, with one line made wrong. A check that passes these could pass anything."""

import re

import pytest

from gemmforge.backends.render import render
from gemmforge.runtime.binary import Binary
from gemmforge.simulator import SimulationError, function_over
from gemmforge.verify import check_function
from tests.support.families import WIDE, plans_of, recipe_named

RACE = "may not have finished"
UNORDERED = f"{RACE}|deadlock|too many arrivals"
UNFENCED = "no fence_async_shared"
OUTSIDE = "out-of-bounds"

# The pattern of a line, what takes its place, and the fault that must be reported.
_ON_BARRIERS = {
    "wrong phase": (
        r"wait\(smem\.full, state\)$",
        "mbarrier.wait(smem.full.index(state.stage), state.phase ^ 1)",
        UNORDERED,
    ),
    "wrong first phase": (r"PipelineState\(constant\(0, I32\), constant\(1, I32\)\)", "consumer_state()", "deadlock"),
    "phase that never flips": (r"state\.phase \^ 1, state\.phase\)", "state.phase, state.phase)", UNORDERED),
    "missing wait for operands": (r"wait\(smem\.full, .*", "pass", UNORDERED),
    "missing wait for a free stage": (r"wait\(smem\.empty, .*", "pass", UNORDERED),
    "missing wait for the last store": (r"tma\.store_wait\(0\)$", "pass", "the CTA ends while"),
    "missing fence": (r"fence_async_shared\(\)$", "pass", UNFENCED),
    "load out of bounds": (r"gl\.load\(pointer, mask=inside,", "gl.load(pointer, mask=True,", OUTSIDE),
}
_ON_GROUPS = {
    "missing wait": (r"async_copy\.wait_group\(STAGES - 2\)", "pass", RACE),
    "wait for too few": (r"wait_group\(STAGES - 2\)", "wait_group(STAGES - 1)", RACE),
    "missing commit": (r"async_copy\.commit_group\(\)", "pass", RACE),
}
_ON_POINTERS = {
    "rows out of bounds": (r"\+ row < extents\[0\]", "+ row <= extents[0]", OUTSIDE),
    "K out of bounds": (r"< source\.k_left - step", "<= source.k_left + 7 - step", OUTSIDE),
    "store out of bounds": (r"(gl\.store\(pointer, .*), mask=inside\)", r"\1)", OUTSIDE),
}
_EARLY_REFILL = (r"stages, step \+ \(STAGES - 1\)\)", "stages, step + STAGES)", RACE)
BUGS = {
    "sm_90a": _ON_BARRIERS | {"early release": (r"warpgroup_mma_wait\(1,", "warpgroup_mma_wait(2,", RACE)},
    "sm_100a": _ON_BARRIERS
    | {
        "early release": (r"tcgen05_commit\(smem\.empty\.", "mbarrier.arrive(smem.empty.", RACE),
        "early hand-over of an accumulator": (
            r"tcgen05_commit\(smem\.acc_full\.",
            "mbarrier.arrive(smem.acc_full.",
            RACE,
        ),
        "missing wait for an accumulator": (r"wait\(smem\.acc_empty, .*", "pass", UNORDERED),
        "wrong phase of an accumulator": (
            r"wait\(smem\.acc_full, acc_state\)",
            "mbarrier.wait(smem.acc_full.index(acc_state.stage), 0)",
            UNORDERED,
        ),
    },
    "sm_80": _ON_GROUPS | _ON_POINTERS | {"early release": (r"step \+ STAGES\)", "step + STAGES + 1)", RACE)},
    "gfx950": _ON_GROUPS | _ON_POINTERS | {"early release": _EARLY_REFILL},
    "gfx942": _ON_POINTERS,
    "gfx1250": {
        "missing wait": (r"tdm\.async_wait\(\(STAGES - 2\).*", "pass", RACE),
        "wait for too few": (r"async_wait\(\(STAGES - 2\)", "async_wait((STAGES - 1)", RACE),
        "early release": _EARLY_REFILL,
        "early reuse of a store's buffer": (r"tdm\.async_wait\(1\)", "tdm.async_wait(2)", RACE),
        "missing wait for the last store": (r"tdm\.async_wait\(0\)(\n    buffers\.)", r"pass\1", "the CTA ends while"),
        "rows out of bounds": (r"extents\[0\] - row", "extents[0]", OUTSIDE),
    },
}


def check_with_bug(target, name, pattern, replacement):
    recipe, plan = recipe_named(name), plans_of(target, name, WIDE)[0]
    source = render(recipe, plan)
    text, count = re.subn(pattern, replacement, source.text, flags=re.MULTILINE)
    assert count, f"the source has no line like {pattern}"
    function = function_over(recipe, [Binary(source.launch, target, "gluon", text.encode())])
    return check_function(recipe, function, source.launch, "cpu", "tiny", plan.stages)


@pytest.mark.parametrize(("target", "bug"), [(target, bug) for target, bugs in BUGS.items() for bug in bugs])
def test_the_simulator_reports_the_fault(target, bug):
    pattern, replacement, fault = BUGS[target][bug]
    with pytest.raises(SimulationError, match=fault):
        check_with_bug(target, "linear", pattern, replacement)


@pytest.mark.parametrize(
    ("pattern", "fault"),
    [
        (r"wait\(smem\.converted, .*", UNORDERED),
        (r"fence_async_shared\(\)(?=\n +mbarrier\.arrive\(smem\.converted)", UNFENCED),
    ],
    ids=["wait", "fence"],
)
def test_a_converter_must_be_waited_for(pattern, fault):
    with pytest.raises(SimulationError, match=fault):
        check_with_bug("sm_100a", "mxfp8", pattern, "pass")


def test_a_stage_that_is_overwritten_in_order_gives_wrong_results():
    """CDNA3 has no asynchronous copy to race with."""
    swapped = (r"( +acc = multiply_stage\(.*\n)( +store_stage\(following, stages\)\n)", r"\2\1")
    assert not check_with_bug("gfx942", "linear", *swapped).ok


@pytest.mark.parametrize("verb", ["gather", "scatter"])
def test_tdm_moves_the_listed_rows(verb):
    assert not check_with_bug("gfx1250", "indexed", rf"(tdm\.async_{verb}\(.*, \w+\.(first|rows)),", r"\1 // 2,").ok
