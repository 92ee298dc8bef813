import pytest
import torch

from gemmforge.oracle import reference_function
from gemmforge.oracle.operands import tile, untile
from gemmforge.runtime.packing import pack
from tests.support.inline import inline, scaled


def u8(*rows):
    return torch.tensor(rows, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("side", "transform", "place", "source"),
    [
        ("a", "inter_warp", (3, 9), (3, 9)),
        ("a", "intra_warp", (1, 9), (3, 1)),
        ("a", "intra_warp", (9, 2), (2, 10)),
        ("b", "intra_warp", (5, 9), (3, 9)),
        ("b", "intra_warp", (9, 2), (10, 2)),
        # Lane 0 of mma.sync's A holds (0, 0), (0, 1), (8, 0), (8, 1), (0, 8), (0, 9), (8, 8), (8, 9).
        ("a", "ldmatrix", (0, 3), (8, 1)),
        ("a", "ldmatrix", (0, 4), (0, 8)),
        ("a", "ldmatrix", (0, 8), (0, 2)),
        ("b", "ldmatrix", (0, 2), (0, 8)),
        ("b", "ldmatrix", (0, 4), (8, 0)),
    ],
)
def test_fixed_places_in_a_tile(side, transform, place, source):
    matrix = torch.arange(32 * 48, dtype=torch.int16).view(32, 48)
    assert tile(matrix, side, transform)[1, 2][place] == matrix[16:, 32:][source]


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16])
@pytest.mark.parametrize("transform", ["inter_warp", "intra_warp", "ldmatrix"])
@pytest.mark.parametrize("side", ["a", "b"])
def test_undoes_the_runtimes_packer(side, transform, dtype):
    matrix = torch.randint(-128, 128, (32, 64), generator=torch.Generator().manual_seed(0)).to(dtype)
    assert torch.equal(untile(pack(matrix, side, transform), side, transform), matrix)


def test_block_scales_follow_rows_and_k():
    recipe = inline(a=scaled("e4m3", "f32", 1, 128), b=scaled("e4m3", "f32", 128, 128))
    a, b = (torch.ones(rows, 200).to(torch.float8_e4m3fn) for rows in (2, 129))
    scales = {"a_scale": torch.tensor([[1.0, 4], [2, 0]]), "b_scale": torch.tensor([[1.0, 1], [3, 5]])}
    out = reference_function(recipe)(a, b, **scales)
    assert out[:, 127:].tolist() == [[128 + 4 * 72, 3 * 128 + 20 * 72], [256, 768]]


def test_four_bit_weights():
    a = torch.zeros(1, 64, dtype=torch.bfloat16)
    a[0, 0], a[0, 1], a[0, 32] = 1, 10, 100
    b = u8([0xA3] + [0] * 15 + [0x07] + [0] * 15)
    mxfp4 = reference_function(inline(b=scaled("e2m1", "e8m0", 1, 32)))
    assert mxfp4(a, b, b_scale=u8([128, 126])).item() == (1.5 - 10 * 1) * 2 + 100 * 6 / 2
    w4a16 = reference_function(inline(b=scaled("u4", "bf16", 1, 32, zero=True)))
    scale, zero = torch.tensor([[[2, 0.5]], [[8, 1]]], dtype=torch.bfloat16)
    assert w4a16(a, b, b_scale=scale, b_zero=zero).item() == (-5 + 10 * 2) * 2 + 100 * 6 / 2


def test_integer_sums_are_exact_beyond_f32():
    a = torch.full((1, 2001), 127, dtype=torch.int8)
    assert reference_function(inline(a="i8", outputs={"out": "i32"}))(a, a).item() == 127 * 127 * 2001
