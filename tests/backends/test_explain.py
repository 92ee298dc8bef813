"""What `explain` says is what the lane analysis and the accumulator's layout give."""

import pytest

from gemmforge.backends.explain import explain
from gemmforge.plan.candidates import admit
from gemmforge.plan.plan import Plan
from gemmforge.targets import TARGETS
from tests.support.inline import group, inline, tensor


def sections(recipe, **changes):
    """A thread of this plan holds pairs of adjacent columns, 4 lanes share a row, and a warp has 16 rows."""
    plan = Plan(TARGETS["sm_90a"], "cutedsl", 128, 128, 64, 3, 8, **{"prefetch": 1, "buffers": 1, **changes})
    admit(recipe, plan)
    return explain(recipe, plan)


@pytest.mark.parametrize(
    ("shape", "read", "how"),
    [
        (["n"], "x", "contiguous, 2 at a time (8 bytes)"),
        (["m"], "x", "uniform along n"),
        (["m", "n"], "x", "contiguous, prefetched by TMA"),
        ([128], "x[col(acc) % 128]", "contiguous, 2 at a time (8 bytes)"),
        ([128], "x[col(acc) + 2 * row(acc)]", "contiguous, 2 at a time (8 bytes)"),
        ([128], "x[col(acc) + 1]", "contiguous, 1 at a time (4 bytes)"),
        ([128], "x[col(acc) // 8]", "uniform over 2 columns"),
        ([128], "x[3 * col(acc)]", "gather"),
        ([128], "x[col(acc) % 37]", "gather"),
        ([128, 128], "x[col(acc), row(acc)]", "gather"),
        ([128], "x[cast(acc, i32)]", "gather"),
    ],
)
def test_loads(shape, read, how):
    [line] = sections(inline(f"out = acc + {read}", inputs={"x": tensor("f32", *shape)}))["loads"]
    assert line.removesuffix(", one subtile ahead") == f"x: {how}"


@pytest.mark.parametrize(
    ("axis", "size", "how"),
    [
        ("n", 2, "2 within a thread"),
        ("n", 32, "8 within a thread, then 4 lanes by shuffles"),
        ("m", 8, "8 lanes by shuffles"),
        ("m", 128, "2 within a thread, then 8 lanes by shuffles, then 8 warps through shared memory"),
    ],
)
def test_reductions(axis, size, how):
    found = sections(inline("out = amax(acc, g)", groups={"g": group(axis, size)}))
    assert found["reductions"] == [f"maximum over {size} along {axis}: {how}"]


def test_shapes_stores_and_the_plan():
    recipe = inline(
        "x, y = split(acc, pair); out = x * y; peak = amax(out, g)",
        groups={"pair": group("n", 2, "chunked"), "g": group("n", 16)},
        outputs={"out": "bf16", "peak": "f32"},
    )
    found = sections(recipe, cluster_m=2)
    assert found["shapes"] == ["out: bf16[M, N/2]", "peak: f32[M, ceil(N/2/16)]"]
    assert found["stores"] == ["out: through shared memory, by TMA", "peak: from registers, 1 at a time"]
    assert found["plan"][0] == "tiles of 128 x 128 x 64, 3 stages, 8 warps each"
    assert {"each tile multiplies by 2 chunks of b", "clusters of 2 x 1 CTAs multicast their loads"} <= set(
        found["plan"]
    )
