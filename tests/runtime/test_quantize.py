"""A quantiser's round trip is within its format's error, or it says why not."""

import itertools
import random
import warnings

import pytest
import torch

from gemmforge.oracle import reference_function
from gemmforge.oracle.operands import read_matrix
from tests.support.inline import inline, scaled, tensor
from tests.support.oracle_device import oracle_function

NVFP4 = scaled("e2m1", "e4m3", 1, 16)
# Half the widest gap between values, over the largest value. With `zero`, a block may span twice its peak.
ERRORS = {"e4m3": 16 / 448, "e5m2": 4096 / 57344, "e2m1": 1 / 6, "u4": 1 / 15, "i8": 1 / 254}
SCALE_ROUNDING = {"f32": 2**-24, "bf16": 2**-8, "f16": 2**-11, "e4m3": 2**-4}
FORMATS = [
    scaled(dtype, scale, 1, 32, zero=zero)
    for dtype, scale, zero in itertools.product(ERRORS, [*SCALE_ROUNDING, "e8m0"], (False, True))
    if dtype == "u4" or not zero
]


def round_trip(recipe, weights, **options):
    """The weights as a kernel sees them, and any warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data, scale, *rest = oracle_function(recipe).quantize_b(weights, **options)
    whole = rest.pop() if options else 1
    matrix = read_matrix(recipe, "b", data, scale, *(rest or [None]))
    return matrix.values(torch.arange(len(weights)), slice(0, weights.shape[1])) * whole, caught


def within_its_error(b, restored, weights):
    error, scale = ERRORS[b["dtype"]], b["scale"]["dtype"]
    error = 2 * error if scale == "e8m0" else error + 3 * SCALE_ROUNDING[scale]
    misses, peaks = (x.unflatten(1, (-1, b["scale"]["block"][1])).abs().amax(2) for x in (restored - weights, weights))
    return bool((misses <= 1.01 * error * peaks + 1e-60).all())  # e8m0's nearest to a zero point of 0 is 2^-127


@pytest.mark.parametrize("b", FORMATS, ids=lambda b: f"{b['dtype']}-{b['scale']['dtype']}{'-zero' * b['zero']}")
def test_any_sign_and_magnitude(b):
    recipe, draw, silent = inline(b=b), random.Random(0), 0
    for seed, sign in itertools.product(range(30), (0, 1, -1)):
        noise = torch.randn(4, 64, generator=torch.Generator().manual_seed(seed))
        weights = (sign * noise.abs() if sign else noise) * 2.0 ** draw.choice([draw.uniform(-145, 125), seed - 10])
        weights[3] = 0
        if b["dtype"] == "u4" and not b["zero"] and (weights < 0).any():
            with pytest.raises(ValueError, match="`zero: true`"):
                round_trip(recipe, weights)
            continue
        restored, caught = round_trip(recipe, weights)
        assert caught or within_its_error(b, restored, weights.double()), (seed, sign)
        silent += not caught
    assert silent >= 3 or (b["zero"] and b["scale"]["dtype"] == "e8m0")


@pytest.mark.parametrize(
    "b",
    [scaled("e4m3", "f32", 128, 128), scaled("e5m2", "e8m0", 1, 32), scaled("u4", "bf16", 1, 128, zero=True), NVFP4],
)
def test_ordinary_weights_with_ragged_blocks_give_no_warning(b):
    weights = torch.randn(130, 160, generator=torch.Generator().manual_seed(0))
    restored, caught = round_trip(inline(b=b), weights)
    assert not caught and (restored - weights).abs().max() <= 2 * ERRORS[b["dtype"]] * weights.abs().max()


@pytest.mark.parametrize(
    ("b", "value", "cause"),
    [
        (NVFP4, 4e-4, "tensor_scale=True"),
        (NVFP4, 1e4, "tensor_scale=True"),
        (scaled("u4", "f16", 1, 64, zero=True), -1e-9, "pass the range of f16"),
        (scaled("e4m3", "f32", 1, 64), torch.inf, "values that f32 cannot"),
        (scaled("e2m1", "e8m0", 1, 32), torch.nan, "NaN"),
    ],
)
def test_a_loss_is_named_with_its_cause(b, value, cause):
    [warning] = round_trip(inline(b=b), torch.full((16, 64), value))[1]
    assert cause in str(warning.message) and warning.filename == __file__


@pytest.mark.parametrize("rows", [1, "all"])
def test_a_block_may_cover_an_axis(rows):
    weights = torch.tensor([[127.0, -3, 0.4, 50], [-254, 6, 1.2, 100]])
    data, scale = oracle_function(inline(b=scaled("i8", "f32", rows, "all"))).quantize_b(weights)
    assert scale.tolist() == ([[1], [2]] if rows == 1 else [[2]])
    assert data[1].tolist() == [-127, 3, 1, 50]


@pytest.mark.parametrize("depth", [0, 32])
@pytest.mark.parametrize("rows", [1, 4, "all"])
def test_a_function_takes_what_it_quantises_with_leading_dimensions(rows, depth):
    function = oracle_function(inline(a=scaled("e4m3", "e8m0", rows, "all"), b="e4m3"))
    x, b = torch.randint(-8, 9, (2, 3, depth)).float(), torch.ones(16, depth).to(torch.float8_e4m3fn)
    a, scale = function.quantize_a(x)
    assert torch.equal(function(a, b, a_scale=scale), x.sum(-1, keepdim=True).expand(2, 3, 16))


def test_symmetric_codes_reach_from_minus_8_to_7():
    weights = torch.zeros(2, 32)
    weights[:, :4] = torch.tensor([[-16, 14, 2, -3.2], [-1, 21, 3, 0]])
    restored, caught = round_trip(inline(b=scaled("u4", "bf16", 1, 32, zero=8)), weights)
    assert restored[:, :5].tolist() == [[-16, 14, 2, -4, 0], [0, 21, 3, 0, 0]] and not caught


def test_a_tensor_scale_keeps_small_weights():
    recipe = inline("out = acc * whole", b=NVFP4, inputs={"whole": tensor("f32")})
    data, scale, whole = oracle_function(recipe).quantize_b(torch.full((16, 64), 4e-4), tensor_scale=True)
    out = reference_function(recipe)(torch.ones(1, 64).bfloat16(), data, whole, b_scale=scale)
    torch.testing.assert_close(out, torch.full((1, 16), 0.0256))
    for deviation in (0, 1e-20, 1e-3, 1e20):
        weights = torch.randn(64, 64, generator=torch.Generator().manual_seed(0)) * deviation
        restored, caught = round_trip(recipe, weights, tensor_scale=True)
        assert not caught and within_its_error(NVFP4, restored, weights.double())
    with pytest.raises(TypeError, match="tensor_scale is for nvfp4"):
        oracle_function(inline(b=FORMATS[0])).quantize_b(weights, tensor_scale=True)


def test_quantising_still_traces_as_one_graph():
    function, a = oracle_function(inline(a=scaled("e4m3", "f32", 1, 128), b="e4m3")), torch.ones(2, 256)
    compiled = torch.compile(lambda x: function.quantize_a(x), fullgraph=True, backend="eager")
    assert torch.equal(compiled(a)[1], function.quantize_a(a)[1])
    assert function.quantize_a(a.to("meta"))[0].shape == (2, 256)
