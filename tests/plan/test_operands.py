"""Which backend serves which operands on Hopper, and what a refusal says."""

import pytest

from gemmforge.errors import RecipeError, Unsupported
from gemmforge.plan.candidates import require
from gemmforge.plan.mainloop.kinds import choose_mma
from gemmforge.targets import TARGETS
from tests.support.inline import inline, scaled
from tests.support.operand_recipes import MXFP4, MXFP8, swizzled, tiled

HOPPER = TARGETS["sm_90a"]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"a": MXFP8}, "blocks of a multiple of 128"),
        ({"a": "e4m3", "b": MXFP4}, "both are fp8"),
        ({"a": "i8", "layout": "nn"}, "K contiguous"),
        ({"a": "e4m3", "layout": "tn", "problem": "ragged_k"}, "16-bit operands with a ragged K"),
        ({"b": tiled("bf16", "ldmatrix")}, "ldmatrix order"),
        ({"b": scaled("e4m3", "f32", 1, 128, transform="inter_warp")}, "pre-tiled weights"),
    ],
)
def test_cutedsl_points_to_gluon(keys, reason):
    recipe = inline(**keys)
    with pytest.raises(Unsupported, match=reason) as refusal:
        require(recipe, HOPPER, "cutedsl")
    assert "gluon" in str(refusal.value)
    require(recipe, HOPPER, "gluon")


@pytest.mark.parametrize("backend", HOPPER.backends)
@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"b": MXFP4, "layout": "nt", "problem": "ragged_k"}, "range of K may start inside"),
        ({"a": tiled("bf16", "inter_warp"), "problem": "ragged_m"}, "inside a stored tile"),
        ({"a": MXFP4, "gather": True}, "4-bit codes cannot be gathered"),
        ({"a": scaled("e4m3", "f32", 128, 128), "gather": True}, "scales of its own"),
    ],
)
def test_no_tile_starts_inside_what_is_stored_as_a_unit(keys, reason, backend):
    with pytest.raises(Unsupported, match=reason):
        require(inline(**keys), HOPPER, backend)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"b": scaled("u4", "bf16", 1, 128, zero=15)}, "nor a zero point from 2 to 14"),
        ({"b": scaled("e2m1", "bf16", 1, 128, zero=8)}, "only u4 has zero points"),
        ({"b": "i8"}, "needs a block scale on b"),
        ({"a": scaled("e4m3", "f32", 1, "all"), "b": "u4"}, "needs a block scale on b"),
        ({"a": "i8", "b": scaled("i8", "f32", 1, "all")}, "i8 by i8 takes no block scale"),
        ({"a": tiled("tf32", "inter_warp")}, "only 16-bit and 8-bit operands are pre-tiled"),
        ({"b": swizzled(scaled("e4m3", "f32", 1, 32))}, "only one-byte scales"),
        ({"b": swizzled(MXFP4) | {"parts": ["x", "y"]}}, "several weights cannot be swizzled"),
        ({"outputs": {"out": {"dtype": "bf16", "layout": "swizzled"}}}, "one-byte elements"),
        ({"scatter": True, "outputs": {"out": {"dtype": "u8", "layout": "swizzled"}}}, "not scattered"),
    ],
)
def test_a_form_that_means_nothing_is_refused(keys, reason):
    with pytest.raises(RecipeError, match=reason):
        inline(**keys)


def test_a_zero_of_1_still_means_true():
    assert inline(b=scaled("u4", "bf16", 1, 128, zero=1)).b == inline(b=scaled("u4", "bf16", 1, 128, zero=True)).b


def test_only_the_epilogue_sees_a_scale_with_all_of_k():
    rows, target = scaled("e4m3", "f32", 1, "all"), TARGETS["sm_90a"]
    assert choose_mma(inline(a=rows, fast_accum=True), target, "cutedsl").kind == "direct"
    assert choose_mma(inline(a=rows, fast_accum=True, gather=True), target, "cutedsl").kind == "promoted"
