"""Tests skip what tests/support/refusals.py lists, many of them only on a GPU. This checks that list on any host."""

import pytest

from gemmforge.errors import Unsupported
from gemmforge.plan.candidates import require
from gemmforge.targets import DEFAULT_TARGET, TARGETS
from tests.support import machines, prebuilt, refusals, samples
from tests.support.refusals import KNOWN_REFUSALS


def is_refused(recipe, target, backend):
    try:
        require(recipe, target, backend)
    except Unsupported:
        return True
    return False


def test_the_list_is_exactly_what_the_planner_refuses():
    refused = {
        (recipe.name, target.name, backend)
        for recipe in prebuilt.recipes().values()
        for target in TARGETS.values()
        for backend in target.backends
        if is_refused(recipe, target, backend)
    }
    assert {"new": refused - KNOWN_REFUSALS, "stale": KNOWN_REFUSALS - refused} == {"new": set(), "stale": set()}


@pytest.mark.parametrize(
    "use",
    [
        lambda: machines.Machine("simulator", TARGETS["gfx942"]).kernel("w8a8_fp8"),
        lambda: machines.Machine("cutedsl").kernel("mxfp8"),
        lambda: prebuilt.operand_chains(["cutedsl"]),
        lambda: samples.chains_of_each_kind([prebuilt.recipes()["mxfp8"]], DEFAULT_TARGET, ["cutedsl"]),
    ],
    ids=["simulator", "gpu", "operands", "each kind"],
)
def test_a_refusal_that_is_not_listed_is_an_error(use, monkeypatch):
    monkeypatch.setattr(refusals, "KNOWN_REFUSALS", frozenset())
    for module in (machines, prebuilt):
        monkeypatch.setattr(module, "TARGET", DEFAULT_TARGET)
    # A skip has to be caught, or it would skip this test too.
    with pytest.raises((Unsupported, pytest.skip.Exception)) as raised:
        use()
    assert isinstance(raised.value, Unsupported)
