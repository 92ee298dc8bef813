"""What a call accepts never depends on the target."""

import random

import pytest
import torch

from gemmforge.plan.candidates import fallback_chains
from gemmforge.recipe.model import Size
from gemmforge.simulator import simulated_function
from gemmforge.targets import TARGETS
from gemmforge.verify import check_call, make_arguments
from tests.support.inline import group, inline, scaled

GATED = inline(
    "gate, up = split(acc, pair); out = gate * up",
    a=scaled("e4m3", "f32", 1, 128),
    b=scaled("e4m3", "f32", 128, 128),
    groups={"pair": group("n", 2, "chunked")},
)


@pytest.mark.filterwarnings("ignore:.*slower path")
@pytest.mark.parametrize("target", ["sm_89", "sm_90a", "sm_100a", "gfx950", "gfx1250"])
def test_a_block_of_scales_may_serve_both_chunks(target):
    function = simulated_function(GATED, fallback_chains(GATED, TARGETS[target], "gluon")[-1][0])
    ones = [torch.ones(rows, 128).to(torch.float8_e4m3fn) for rows in (1, 384)]
    assert (function(*ones, a_scale=torch.ones(1, 1), b_scale=torch.ones(3, 1)) == 16384).all()
    draw = random.Random(target)
    for _ in range(2):
        size = Size(draw.randint(1, 40), 2 * draw.randint(1, 200), draw.randint(1, 300))
        arguments = make_arguments(GATED, size, "cpu", layer="integers")
        assert check_call(GATED, arguments, function(**arguments)).ok, size
