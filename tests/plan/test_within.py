"""Splits and joins within runs of columns."""

import itertools

import pytest
import torch

from gemmforge.errors import Unsupported
from gemmforge.oracle import reference_function
from gemmforge.plan.candidates import fallback_chains, require
from gemmforge.plan.epilogue.layout import Axis
from gemmforge.recipe.serial import fingerprint
from gemmforge.recipe.signature import signature_of
from gemmforge.targets import TARGETS
from tests.support.families import MAINLOOPS
from tests.support.inline import group, inline, tensor, within
from tests.support.prebuilt import within_recipes
from tests.support.recipe_text import MINIMAL, assert_refused
from tests.support.simulated import assert_simulates

HOPPER = TARGETS["sm_90a"]


def test_column_i_meets_the_one_half_a_run_later():
    recipe = inline(
        "lo, hi = split(acc, g); out = join(hi, -lo, g)", groups={"g": within(8)}, outputs={"out": "f32", "hi": "f32"}
    )
    a, b = torch.ones(1, 1).bfloat16(), torch.arange(16.0)[:, None].bfloat16()
    out, hi = reference_function(recipe)(a, b)
    assert out.tolist() == [[4, 5, 6, 7, 0, -1, -2, -3, 12, 13, 14, 15, -8, -9, -10, -11]]
    assert hi.tolist() == [[4, 5, 6, 7, 12, 13, 14, 15]]
    with pytest.raises(ValueError, match=r"N must be a multiple of 8 .*within runs of 8"):
        reference_function(recipe)(a, b[:12])


def test_runs_as_long_as_the_group_are_the_interleaved_order():
    forms = (within(2), group("n", 2), within(4))
    one, two, other = (fingerprint(inline("out, _ = split(acc, g)", groups={"g": form})) for form in forms)
    assert one == two != other


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ("axis: n, size: 2, ‸within: 64", "chunked group of 2 or 4"),
        ("axis: m, size: 2, order: chunked, ‸within: 64", "along n"),
        ("axis: n, size: 4, order: chunked, within: ‸2", "cannot hold 4 members"),
        ("axis: n, size: 2, order: chunked, within: ‸80", "multiple of 32"),
    ],
)
def test_a_bad_group(keys, phrase):
    assert_refused(f"{MINIMAL}groups: {{g: {{{keys}}}}}", phrase)


@pytest.mark.parametrize(
    "epilogue",
    [
        "lo, _ = split(acc, g); even, _ = split(acc, pair); out = lo + even",
        "lo, _ = split(acc, g); out, _ = split(lo, g)",
        "lo, _ = split(acc, g); out = join(lo, lo, pair) + acc",
    ],
)
def test_runs_that_do_not_fit_together_are_refused(epilogue):
    with pytest.raises(Unsupported, match="runs do not fit together"):
        require(inline(epilogue, groups={"g": within(16), "pair": group("n", 2)}), HOPPER, "gluon")


@pytest.mark.parametrize("columns", [96, 512])
def test_a_run_that_no_tile_holds_is_blamed(columns):
    recipe = inline("out, _ = split(acc, g)", groups={"g": within(columns)})
    with pytest.raises(Unsupported, match=f"holds runs that span {columns} columns") as caught:
        require(recipe, HOPPER, "gluon")
    assert caught.value.position == recipe.positions["groups.g.within"]


def held(axis, thread):
    return [offset + sum(stride for bit, stride in axis.strides if thread >> bit & 1) for offset in axis.offsets]


@pytest.mark.parametrize("members", [2, 4])
def test_no_element_leaves_its_thread(members):
    """Also for runs that are no power of two, which only CuTeDSL takes, and so no simulator."""
    axes = [(Axis.of(384, {0: 2, 1: 4}), (2, 4, 8, 24, 48)), (Axis.of(128, {2: 1, 3: 2, 5: 16}), (2, 8, 16, 32))]
    for axis, run, thread in ((axis, *rest) for axis, runs in axes for rest in itertools.product(runs, range(64))):
        places = {at // (run * members) * run + at % run for at in held(axis, thread)}
        assert held(axis.split(run, members), thread) == sorted(places)
        assert axis.joined(run, members).split(run, members) == axis


@pytest.mark.parametrize("name", [name for name in within_recipes() if name != "within_96"])
def test_hoppers_tiles_and_another_family(name):
    recipe, turn = within_recipes()[name], list(within_recipes()).index(name)
    assert_simulates(recipe, fallback_chains(recipe, HOPPER, "gluon")[turn % 2 - 1][0])
    assert_simulates(recipe, fallback_chains(recipe, TARGETS[MAINLOOPS[turn % len(MAINLOOPS)]], "gluon")[-1][0])


def test_an_input_is_overwritten_only_where_its_columns_return():
    def in_place(joined_by):
        recipe = inline(
            f"lo, hi = split(acc + c, g); out = join(lo, hi, {joined_by})",
            inputs={"c": tensor("f32", "m", "n")},
            groups={"g": within(16), "h": within(32)},
        )
        return signature_of(recipe).outputs[0].in_place

    assert (in_place("g"), in_place("h")) == (("c",), ())
