"""Which backend serves which operands on Hopper, and what a refusal says."""

import pytest

from gemmforge.errors import Unsupported
from gemmforge.plan.candidates import require
from gemmforge.targets import TARGETS
from tests.support.inline import inline, scaled
from tests.support.operand_recipes import BLOCKWISE, MXFP4, MXFP8, tiled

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
        ({**BLOCKWISE, "problem": "ragged_k"}, "range of K may start inside"),
        ({"a": tiled("bf16", "inter_warp"), "problem": "ragged_m"}, "inside a stored tile"),
        ({"a": MXFP4, "gather": True}, "4-bit codes cannot be gathered"),
        ({"a": scaled("e4m3", "f32", 128, 128), "gather": True}, "scales of its own"),
    ],
)
def test_no_tile_starts_inside_what_is_stored_as_a_unit(keys, reason, backend):
    with pytest.raises(Unsupported, match=reason):
        require(inline(**keys), HOPPER, backend)
