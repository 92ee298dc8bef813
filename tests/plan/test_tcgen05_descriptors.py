"""The operands of our tcgen05 instructions, compared bit by bit with those that two other compilers give them."""

import ast
import re

import pytest

from gemmforge.build import toolchain
from gemmforge.plan.candidates import fallback_chains, kernel_spec
from gemmforge.plan.epilogue.values import ACCUMULATOR
from gemmforge.targets import BACKENDS, TARGETS
from tests.support.inline import inline
from tests.support.tcgen05_peers import DEPTHS, TILES, TRITON_TILES, output_of, steps_in

pytestmark = pytest.mark.skipif(not all(map(toolchain.compiler_version, BACKENDS)), reason="needs both compilers")

SATURATES = 1 << 3
LEADING_OFFSET = 0x3FFF << 16


@pytest.fixture(scope="module")
def ours_and_cutes():
    steps = steps_in(output_of("by_cute"))
    return dict(zip(TILES, zip(steps[0::2], steps[1::2], strict=True), strict=True))


@pytest.fixture(scope="module")
def triton_output():
    return output_of("by_triton")


@pytest.mark.parametrize("tile", TILES, ids=str)
def test_a_step_is_the_one_that_cute_makes(ours_and_cutes, tile):
    ours, theirs = ours_and_cutes[tile]
    assert len(ours) == DEPTHS and None not in ours[0]
    # CuTe's integer sums saturate. Ours wrap, as Triton's do, and as on every other target.
    assert ours == [each._replace(descriptor=each.descriptor & ~SATURATES) for each in theirs]


@pytest.mark.parametrize("tile", TRITON_TILES, ids=str)
def test_a_step_is_the_one_that_triton_makes(ours_and_cutes, triton_output, tile):
    def wherever_it_lies(step):
        """Triton places its stages itself, and has 0 for the leading offset that a K-major operand ignores."""
        a_mask, b_mask = (~LEADING_OFFSET if k_major else -1 for k_major in tile.k_major)
        a_start, b_start = step[0].a & 0x3FFF, step[0].b & 0x3FFF
        return [each._replace(a=each.a - a_start & a_mask, b=each.b - b_start & b_mask) for each in step]

    theirs = dict(zip(TRITON_TILES, steps_in(triton_output), strict=True))[tile]
    assert wherever_it_lies(ours_and_cutes[tile][0]) == wherever_it_lies(theirs)


def test_threads_hold_what_triton_says_that_the_same_load_gives_them(triton_output):
    recipe = inline(outputs={"out": "bf16"})
    spec = kernel_spec(recipe, fallback_chains(recipe, TARGETS["sm_100a"], "cutedsl")[0][0])
    rows, cols = spec.schedule.layouts[ACCUMULATOR]
    assert (spec.plan.warps, rows.length, cols.length) == (8, 128, 64)
    assert f"tcgen05.ld.sync.aligned.32x32b.x{spec.params.load_columns}.b32" in triton_output

    found = re.search(r"register = (.*), lane = (.*), warp = (.*), block", triton_output)
    registers, lanes, warps = map(ast.literal_eval, found.groups())
    assert lanes + warps == [[dict(rows.strides).get(bit, 0), dict(cols.strides).get(bit, 0)] for bit in range(8)]
    assert rows.offsets == (0,) and len(cols.offsets) == 1 << len(registers)
    assert registers == [[0, cols.offsets[1 << bit]] for bit in range(len(registers))]
