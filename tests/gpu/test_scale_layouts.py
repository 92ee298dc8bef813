"""Scales as other libraries lay them out, and the blocks of a ragged K."""

import warnings

import pytest
import torch

from gemmforge.oracle import reference_function
from gemmforge.recipe.model import Size
from gemmforge.runtime.quantize import swizzle_scales
from gemmforge.verify import make_arguments
from tests.support.inline import inline
from tests.support.machines import assert_exact, everywhere
from tests.support.operand_recipes import MXFP8, TO_SWIZZLED, swizzled
from tests.support.oracle_device import oracle_function


@everywhere
def test_scales_with_m_contiguous_are_read_in_place(machine):
    arguments = machine.integers("fp8_blockwise", 21, 136, 384)
    padded = arguments["a_scale"].new_full((3, 24), torch.nan)  # as DeepGEMM aligns them
    turned = padded[:, :21].T.copy_(arguments["a_scale"])
    for kernel in machine.each_binary("fp8_blockwise"):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert torch.equal(kernel(**arguments | {"a_scale": turned}), kernel(**arguments))


@everywhere
def test_an_expert_that_starts_or_ends_inside_a_block_gets_nan(machine):
    arguments = machine.integers("ragged_k_blockwise", 24, 40, 640, 6)
    arguments["offsets"] = machine.tensor([128, 128, 259, 259, 384, 640], torch.int32)
    a = arguments["a"].double() * arguments["a_scale"].repeat_interleave(128, 1)
    b = arguments["b"].double() * arguments["b_scale"].repeat_interleave(128, 1)
    for kernel in machine.every_way("ragged_k_blockwise"):
        result = kernel(**arguments)
        assert result[[2, 4]].isnan().all() and result[[1, 3]].eq(0).all()
        assert_exact(result[0], a[:, :128] @ b[:, :128].T)
        assert_exact(result[5], a[:, 384:] @ b[:, 384:].T)


@everywhere
def test_a_new_swizzled_output_is_padded_with_zeros_in_every_call(machine):
    arguments = machine.integers("swizzled_mxfp4", 5, 320, 64, 1)
    kernel = machine.kernel("swizzled_mxfp4")
    for _ in range(3):
        scale = kernel(**arguments)[1].view(torch.uint8)
        assert (len(scale), int(scale.count_nonzero())) == (1024, 25)
        scale.fill_(255)
        del scale


def test_the_swizzled_layout_is_that_of_swizzle_scales():
    plain = inline(a=MXFP8, **TO_SWIZZLED | {"outputs": {"out": "e4m3", "scale": "e8m0"}})
    arguments = make_arguments(plain, Size(133, 320, 160), "cpu")
    out, scale = reference_function(plain)(**arguments)
    turned = {name: swizzle_scales(arguments[name]) for name in ("a_scale", "b_scale")}
    results = reference_function(inline(a=swizzled(MXFP8), **TO_SWIZZLED))(**arguments | turned)
    for result, wanted in zip(results, (out, swizzle_scales(scale)), strict=True):
        assert torch.equal(result.view(torch.uint8), wanted.view(torch.uint8))


def test_the_quantiser_gives_the_recipes_layout():
    weights = torch.randn(130, 160)
    plain, turned = (oracle_function(inline(b=b)).quantize_b(weights)[1] for b in (MXFP8, swizzled(MXFP8)))
    assert torch.equal(turned.view(torch.uint8), swizzle_scales(plain).view(torch.uint8))
    with pytest.raises(ValueError, match=r"`b_scale` must have shape \[N/128 \* K/128 \* 512\] = \[2048\]"):
        kernel = oracle_function(inline(b=swizzled(MXFP8)))
        kernel(torch.ones(1, 160).bfloat16(), kernel.quantize_b(weights)[0], b_scale=plain)
