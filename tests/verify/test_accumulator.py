import pytest
import torch

from gemmforge.oracle.problem import ReferenceCall
from gemmforge.recipe.model import Size
from gemmforge.verify import make_arguments
from gemmforge.verify.accumulator import accumulator, factor_of
from tests.support.inline import inline, scaled

FORMATS = {
    "bf16": inline(),
    "f16": inline(a="f16"),
    "f16 accumulator": inline(a="f16", acc="f16"),
    "i8": inline(a="i8"),
    "e4m3": inline(a="e4m3", b="e5m2"),
    "fast": inline(a="e4m3", fast_accum=True),
    "blockwise": inline(a=scaled("e4m3", "f32", 1, 128), b=scaled("e4m3", "f32", 128, 128)),
    "mxfp8": inline(a=scaled("e4m3", "e8m0", 1, 32)),
    "nvfp4": inline(a=scaled("e2m1", "e4m3", 1, 16)),
    "mxfp4": inline(b=scaled("e2m1", "e8m0", 1, 32)),
    "w4a16": inline(b=scaled("u4", "bf16", 1, 128, zero=True)),
}


def operands(recipe, depth, layer):
    call = ReferenceCall(recipe, make_arguments(recipe, Size(24, 40, depth), "cpu", layer=layer))
    return call.a(call.products[0]), call.b(call.products[0])


def bounds(recipe, a, b):
    return accumulator(recipe, factor_of(recipe, a, bool(recipe.a.scale)), factor_of(recipe, b, bool(recipe.b.scale)))


def tensor_core(a, b, width, bits, run):
    """Each instruction cuts its addends, and their sum, below `bits` of the largest. Runs are added in f32."""

    def cut(x, largest):
        step = 2.0 ** (torch.frexp(largest).exponent - 1 - bits).double()
        return torch.trunc(x / step) * step

    total = 0
    for products in (a[:, None] * b).split(run, -1):
        partial = products.new_zeros(len(a), len(b), 1)
        for some in products.split(width, -1):
            addends = torch.cat((partial, some), -1)
            partial = cut(addends, addends.abs().amax(-1, keepdim=True)).sum(-1, keepdim=True)
            partial = cut(partial, partial)
        total = total + partial[..., 0].float()
    return total


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("layer", "depth"), [("integers", 1056), ("identity", 96)])
def test_the_first_two_layers_are_exact(name, layer, depth):
    a, b = operands(FORMATS[name], depth, layer)
    result = bounds(FORMATS[name], a, b)
    assert result.point.all() and result.lo.unique().numel() > 12
    assert name == "i8" or 0.2 < (a @ b.T).std() < 4


@pytest.mark.parametrize("one_sign", [False, True])
@pytest.mark.parametrize("depth", [8, 512])
@pytest.mark.parametrize(
    ("name", "width", "bits", "run"),
    [("f16", 8, 24, 512), ("bf16", 16, 25, 512), ("e4m3", 32, 13, 128), ("fast", 32, 13, 512)],
)
def test_holds_for_accumulators_that_truncate(name, width, bits, run, depth, one_sign):
    a, b = (x.abs() if one_sign else x for x in operands(FORMATS[name], depth, "random"))
    result, value = bounds(FORMATS[name], a, b), tensor_core(a, b, width, bits, run)
    assert ((result.lo <= value) & (value <= result.hi)).all()


def test_fp8_accumulators_must_be_promoted():
    a, b = (x.abs() for x in operands(FORMATS["e4m3"], 4096, "random"))
    assert (tensor_core(a, b, 32, 13, 4096) < bounds(FORMATS["e4m3"], a, b).lo).all()


@pytest.mark.parametrize("name", ["w4a16", "nvfp4", "blockwise"])
def test_holds_for_operands_dequantised_to_bf16(name):
    a, b = operands(FORMATS[name], 64, "random")
    result, value = bounds(FORMATS[name], a, b), a.bfloat16().float() @ b.bfloat16().float().T
    assert ((result.lo <= value) & (value <= result.hi)).all()


def test_nan_infinity_and_overflow():
    a = torch.tensor([[torch.nan, 1, 1], [torch.inf, 1, 1], [3e38, 3e38, -3e38]], dtype=torch.float64)
    result = bounds(FORMATS["bf16"], a, torch.ones(1, 3, dtype=torch.float64))
    assert result.nan[0] and result.lo[1] == torch.inf and result.unknown[2]
