"""What no tile can serve is refused before any compile, with its line, the rule and a way out."""

from dataclasses import replace

import pytest

from gemmforge.errors import Unsupported
from gemmforge.plan.candidates import admit, fallback_chains, require
from gemmforge.plan.plan import Plan
from gemmforge.targets import TARGETS
from tests.support.inline import inline
from tests.support.recipe_text import load

HOPPER = TARGETS["sm_90a"]


def reducing(axis, size, chunked=False):
    split = "x, y = split(acc, pair); z = x * y" if chunked else "z = acc"
    return load(
        "a: bf16\nb: bf16\noutputs: {out: f32}\ngroups:\n"
        f"  g: {{axis: {axis}, size: {size}}}\n"
        "  pair: {axis: n, size: 2, order: chunked}\n"
        f"epilogue: {split}; out = sum(z, g)\n"
    )


@pytest.mark.parametrize(
    ("backend", "axis", "size", "chunked", "span", "nearest"),
    [
        ("cutedsl", "n", 512, False, "512 columns", 256),
        ("gluon", "n", 4096, False, "4096 columns", 256),
        ("cutedsl", "n", 1024, True, "2048 columns", 128),
        ("gluon", "m", 1024, False, "1024 rows", 256),
        ("gluon", "n", 224, False, "224 columns", 256),
    ],
)
@pytest.mark.parametrize("ask", [fallback_chains, require])
def test_a_group_that_no_tile_holds(ask, backend, axis, size, chunked, span, nearest):
    with pytest.raises(Unsupported, match=f":5:.*no {backend} tile .* span {span}") as refusal:
        ask(reducing(axis, size, chunked), HOPPER, backend)
    assert f"The nearest size is {nearest}." in str(refusal.value)
    assert ("cutedsl serves more" in str(refusal.value)) == (size == 224)
    assert fallback_chains(reducing(axis, nearest, chunked), HOPPER, backend)


@pytest.mark.parametrize("size", [96, 160, 192, 224])
def test_cutedsl_offers_only_tiles_that_hold_whole_groups(size):
    plans = [plan for chain in fallback_chains(reducing("n", size), HOPPER, "cutedsl") for plan in chain]
    assert plans and all(plan.tile_n % size == 0 for plan in plans)


@pytest.mark.parametrize("target", TARGETS.values(), ids=str)
@pytest.mark.parametrize(("axis", "size"), [("n", 256), ("m", 128)])
def test_every_backend_serves_the_largest_promised_groups(target, axis, size):
    for backend in target.backends:
        plans = [chain[0] for chain in fallback_chains(reducing(axis, size), target, backend)]
        assert plans and all(getattr(plan, f"tile_{axis}") % size == 0 for plan in plans)


def test_columns_that_no_tile_holds_together():
    recipe = load(
        "a: bf16\nb: bf16\noutputs: {out: f32}\n"
        "groups: {near: {axis: n, size: 2}, far: {axis: n, size: 2, order: chunked}}\n"
        "epilogue: |\n  p, q = split(acc, near)\n  r, s = split(acc, far)\n  out = p + s\n"
    )
    with pytest.raises(Unsupported, match=r"(?s):8:.*no tile holds together.*the same order"):
        require(recipe, HOPPER, "gluon")


@pytest.mark.parametrize(
    ("backend", "changes", "reason"),
    [
        ("cutedsl", {"stages": 11}, "stages"),
        ("cutedsl", {"tile_m": 256}, "registers"),
        ("cutedsl", {"tile_m": 0}, "positive"),
        ("cutedsl", {"tile_n": 96, "subtile_n": 32}, "whole groups"),
        ("cutedsl", {"subtile_n": 48}, "subtiles"),
        ("cutedsl", {"least_width": 256}, "two widths"),
        ("cutedsl", {"least_width": 64, "cluster_m": 2}, "a launch chooses"),
        ("gluon", {"least_width": 64}, "cannot be dynamic"),
        ("gluon", {"tile_n": 192}, "powers of two"),
    ],
)
def test_a_pinned_plan_that_cannot_work(backend, changes, reason):
    recipe = reducing("n", 64)
    sound = Plan(HOPPER, backend, 128, 256, 64, stages=3, warps=8)
    admit(recipe, sound)
    with pytest.raises(Unsupported, match=reason):
        admit(recipe, replace(sound, **changes))


@pytest.mark.parametrize("backend", HOPPER.backends)
def test_a_long_epilogue_gets_smaller_tiles_and_is_never_refused(backend):
    """Its length in instructions grows with the tile, and the time to compile it grows faster."""
    areas = []
    for powers in (1, 4, 60):
        recipe = inline("; ".join(["out = acc", *["out = abs(out) ** 0.7"] * powers]))
        areas.append(
            max(plan.tile_m * plan.tile_n for chain in fallback_chains(recipe, HOPPER, backend) for plan in chain)
        )
    assert areas[0] >= 128 * 256 and areas[1] <= 64 * 128 and areas[2] == 16 * 64
