import json

import pytest
import torch

from gemmforge.oracle.operands import tile
from gemmforge.recipe.load import recipes_from_text
from gemmforge.runtime.packing import pack
from gemmforge.runtime.quantize import swizzle_scales
from tests.support.oracle_device import oracle_function


def recipe(b, a="bf16", **keys):
    return recipes_from_text(json.dumps({"name": "f", "a": a, "b": b, "outputs": {"out": "f32"}} | keys))[0]


def scaled(dtype, scale, block, **keys):
    return {"dtype": dtype, "scale": {"dtype": scale, "block": block}} | keys


@pytest.mark.parametrize(
    ("side", "transform", "place", "source"),
    [
        ("a", "inter_warp", (3, 9), (3, 9)),
        ("a", "intra_warp", (9, 10), (3, 10)),
        ("b", "intra_warp", (5, 10), (3, 10)),
        ("b", "intra_warp", (9, 2), (10, 2)),
        ("a", "ldmatrix", (0, 2), (8, 0)),
        ("b", "ldmatrix", (0, 2), (0, 8)),
    ],
)
def test_tiles_hold_fixed_values(side, transform, place, source):
    matrix = torch.arange(32 * 48, dtype=torch.int16).view(32, 48)
    assert pack(matrix, side, transform)[1, 2][place] == matrix[16 + source[0], 32 + source[1]]
    for same in (matrix, (matrix[:, :32] % 251).to(torch.uint8)):
        assert torch.equal(pack(same, side, transform), tile(same, side, transform))


def test_a_function_takes_what_it_packs():
    function = oracle_function(recipe({"dtype": "bf16", "transform": "ldmatrix"}))
    a, b = torch.randint(-3, 4, (2, 32, 48)).bfloat16()
    assert torch.equal(function(function.pack_a(a), function.pack_b(b)), a.float() @ b.float().T)
    with pytest.raises(ValueError, match="multiple of 16"):
        function.pack_b(b[:17])
    with pytest.raises(TypeError, match="bfloat16"):
        function.pack_b(b.float())
    with pytest.raises(TypeError, match="no block scales"):
        function.quantize_b(b)


def test_activations_are_quantised_by_their_own_blocks():
    function = oracle_function(recipe(scaled("e4m3", "f32", [128, 128]), a=scaled("e4m3", "f32", [1, 128])))
    activations = torch.ones(2, 256)
    activations[:, 0], activations[:, 128] = torch.tensor([448.0, 896]), torch.tensor([-224.0, 112])
    data, scale = function.quantize_a(activations)
    assert scale.tolist() == [[1, 0.5], [2, 0.25]]
    assert torch.equal(data.float() * scale.repeat_interleave(128, 1), activations)


def test_mxfp4_fixed_values():
    weights = torch.zeros(3, 32)
    weights[0, :8] = torch.tensor([12, -1, 0.5, 1.5, 2.5, 5, 7, -10])
    weights[1, 0] = 6.5
    data, scale = oracle_function(recipe(scaled("e2m1", "e8m0", [1, 32]))).quantize_b(weights)
    assert data[0, :4].tolist() == [0x97, 0x20, 0x42, 0xE6]
    assert scale.view(torch.uint8).flatten().tolist() == [128, 128, 1]
    assert not data[2].any()


def test_swizzled_scales():
    scales = torch.randint(1, 255, (130, 6), dtype=torch.uint8)
    flat, (r, c) = swizzle_scales(scales), torch.meshgrid(torch.arange(130), torch.arange(6), indexing="ij")
    places = ((r // 128) * 2 + c // 4) * 512 + (r % 32) * 16 + (r % 128 // 32) * 4 + c % 4
    assert torch.equal(flat[places], scales)
    assert (flat.numel(), flat.count_nonzero()) == (256 * 8, 130 * 6)
