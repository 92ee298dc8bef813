"""Integer weights as GPTQ, AWQ and compressed-tensors store them."""

import pytest
import torch

from tests.support.inline import inline, scaled
from tests.support.oracle_device import oracle_function


def function(dtype="u4", group=32, scale="f16", **keys):
    return oracle_function(inline(name="f", a="f16", b=scaled(dtype, scale, 1, group, **keys)))


def weights_of(kernel, operand):
    """[N, K], as the function multiplies by them."""
    data, *scales = operand
    depth = data.shape[-1] * (2 if data.dtype == torch.uint8 else 1)
    return kernel(torch.eye(depth).half(), data, **dict(zip(("b_scale", "b_zero"), scales, strict=False))).T


def words(*values):
    return torch.tensor(values).to(torch.int32)


def packed(codes, bits=4, order=None):
    """Along the last dimension. `order` lists the code at each place of a word."""
    runs = codes.long().unflatten(-1, (-1, 32 // bits))
    return ((runs[..., order] if order else runs) << torch.arange(0, 32, bits)).sum(-1).to(torch.int32)


def sample(rows=16, depth=80, group=32, bits=4, lead=()):
    """K is no multiple of the group. Gives codes, scales and zeros by row, and the weights that they stand for."""
    generator, blocks = torch.Generator().manual_seed(0), (*lead, rows, -(-depth // group))
    codes = torch.randint(2**bits, (*lead, rows, depth), generator=generator)
    zeros = torch.randint(2**bits, blocks, generator=generator)
    scales = (torch.randint(1, 64, blocks, generator=generator) / 256).half()
    spread = torch.arange(depth) // group
    return codes, scales, zeros, (codes - zeros[..., spread]) * scales[..., spread].float()


def as_gptq(codes, scales, zeros, bits=4):
    ones = 0x11111111 if bits == 4 else 0x01010101
    return {"qweight": packed(codes, bits).mT, "qzeros": packed(zeros.mT, bits) - ones, "scales": scales.mT}


def as_awq(codes, scales, zeros):
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return {"qweight": packed(codes.mT, order=order), "qzeros": packed(zeros.mT, order=order), "scales": scales.mT}


def test_gptq_fixed_values():
    kernel = function(zero=True)
    qweight = words([0x76543210, 0xFEDCBA98, 0, 0, 0, 0, 0, 0x0000000F])
    data, scale, zero = kernel.from_gptq(qweight, words([0xE7777320]), torch.arange(1.0, 9)[None].half())
    assert data[[0, 1, 7]].tolist() == [[0x10, 0x32, 0x54, 0x76], [0x98, 0xBA, 0xDC, 0xFE], [15, 0, 0, 0]]
    assert (scale.T.tolist(), zero.T.tolist()) == ([[1, 2, 3, 4, 5, 6, 7, 8]], [[1, 3, 4, 8, 8, 8, 8, 15]])


def test_a_gptq_zero_point_of_0_has_borrowed_from_its_neighbour():
    zero = function(zero=True).from_gptq(words([0] * 8), words([0x7777773F]), torch.ones(1, 8).half())[2]
    assert zero.T.tolist() == [[0, 5, 8, 8, 8, 8, 8, 8]]


def test_awq_fixed_values():
    data, _, zero = function(zero=True).from_awq(
        words([0x76543210], [0xF]), words([0x89ABCDEF]), torch.ones(1, 8).half()
    )
    assert data.T.tolist() == [[0xF0, 4, 1, 5, 2, 6, 3, 7]]
    assert zero.T.tolist() == [[15, 11, 14, 10, 13, 9, 12, 8]]


def test_compressed_tensors_fixed_values():
    kernel, scale = function(zero=8), torch.tensor([[0.5]]).half()
    weights = weights_of(kernel, kernel.from_compressed_tensors(words([0xF9876100]), scale))
    assert weights.tolist() == [[-4, -4, -3.5, -1, -0.5, 0, 0.5, 3.5]]
    kernel = function("i8", "all")
    assert kernel.from_compressed_tensors(words([0xFF817F00]), scale)[0].tolist() == [[-128, -1, 1, 127]]


@pytest.mark.parametrize(("verb", "store"), [("from_gptq", as_gptq), ("from_awq", as_awq)])
def test_the_weights_are_the_checkpoints(verb, store):
    *parts, wanted = sample()
    kernel = function(zero=True)
    operand = getattr(kernel, verb)(**store(*parts))
    assert all(tensor.is_contiguous() for tensor in operand)
    assert torch.equal(weights_of(kernel, operand), wanted)
    *stacked, wanted = sample(lead=(3,))
    assert torch.equal(weights_of(kernel, [x[2] for x in getattr(kernel, verb)(**store(*stacked))]), wanted[2])


@pytest.mark.parametrize(("dtype", "bits", "keys"), [("u4", 4, {"zero": 8}), ("u4", 4, {"zero": True}), ("i8", 8, {})])
@pytest.mark.parametrize("group", [32, "all"])
def test_a_symmetric_gptq_checkpoint(dtype, bits, keys, group):
    length = 80 if group == "all" else group
    codes, scales, zeros, _ = sample(group=length, bits=bits)
    middle, kernel, g_idx = 2 ** (bits - 1), function(dtype, group, **keys), torch.arange(80).int() // length
    operand = kernel.from_gptq(**as_gptq(codes, scales, zeros.fill_(middle), bits), g_idx=g_idx)
    assert torch.equal(weights_of(kernel, operand), (codes - middle) * scales[:, g_idx].float())


@pytest.mark.parametrize(("dtype", "bits", "symmetric"), [("u4", 4, True), ("u4", 4, False), ("i8", 8, True)])
def test_what_the_packer_of_compressed_tensors_stores(dtype, bits, symmetric):
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    codes, scales, zeros, _ = sample(rows=13, depth=96, bits=bits)
    middle = 2 ** (bits - 1)
    zeros = torch.full_like(zeros, middle) if symmetric else zeros
    wanted = (codes - zeros.repeat_interleave(32, 1)) * scales.float().repeat_interleave(32, 1)
    arguments = QuantizationArgs(num_bits=bits, symmetric=symmetric, strategy="group", group_size=32)
    state = {"weight": wanted, "weight_scale": scales, "weight_zero_point": (zeros - middle).to(torch.int8)}
    stored = PackedQuantizationCompressor.compress(state, QuantizationScheme(targets=[], weights=arguments))
    del stored["weight_shape"]
    kernel = function(dtype, **{"zero": 8 if symmetric else True} if bits == 4 else {})
    assert torch.equal(weights_of(kernel, kernel.from_compressed_tensors(**stored)), wanted)


@pytest.mark.parametrize(
    ("key", "spoil", "error", "message"),
    [
        ("qweight", lambda x: x.long(), TypeError, "`qweight` must be a tensor of torch.int32"),
        ("qweight", lambda x: x[0], ValueError, "`qweight` must have at least 2"),
        ("qweight", lambda x: x.mT, ValueError, "follows from `qweight`"),
        ("qzeros", lambda x: None, TypeError, "`qzeros` must be a tensor"),
        ("qzeros", lambda x: x.tile(2), ValueError, r"`qzeros` must have shape \[3, 2\]"),
        ("qzeros", lambda x: x.fill_(0x88888888 - 2**32), ValueError, "gptq_v2"),
        ("scales", lambda x: x[:2], ValueError, "`scales` must have shape .* groups of 32"),
        ("scales", lambda x: x.int(), TypeError, "`scales` must be a tensor of floats"),
        ("scales", lambda x: x / 0, ValueError, "`scales` holds NaN or infinity"),
        ("scales", lambda x: x.float() * 1e-9, ValueError, "f16 cannot hold `scales`"),
        ("scales", lambda x: x.to("meta"), ValueError, "`scales` is on device meta"),
        ("g_idx", lambda x: x.flip(0), ValueError, "`g_idx` reorders K"),
        ("g_idx", lambda x: x[:8], ValueError, "`g_idx` must have shape"),
        ("g_idx", lambda x: x.float(), TypeError, "`g_idx` must be a tensor of"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name(key, spoil, error, message):
    stored = as_gptq(*sample()[:3]) | {"g_idx": torch.arange(80).int() // 32}
    with pytest.raises(error, match=message):
        function(zero=True).from_gptq(**stored | {key: spoil(stored[key].clone())})


def test_another_packing_is_refused():
    parts, kernel = sample(depth=128)[:3], function(zero=True)
    eight_bits = as_gptq(*sample(depth=128, bits=8)[:3], bits=8)
    for verb, stored in (("from_awq", as_gptq(*parts)), ("from_gptq", as_awq(*parts)), ("from_gptq", eight_bits)):
        with pytest.raises(ValueError, match="must have shape"):
            getattr(kernel, verb)(**stored)


def test_what_the_recipe_cannot_hold_is_refused():
    stored = as_awq(*sample()[:3])
    with pytest.raises(ValueError, match=r"`qzeros`\) are from 0 to 15, and this recipe's are all 8"):
        function(zero=8).from_awq(**stored)
    with pytest.raises(TypeError, match="this recipe's b is e2m1"):
        function("e2m1").from_awq(**stored)
    with pytest.raises(TypeError, match="4-bit weights"):
        function("i8").from_awq(**stored)


def test_scales_that_are_rounded_give_a_warning_at_the_caller():
    codes, scales, zeros, _ = sample()
    with pytest.warns(UserWarning, match="`scales` is rounded to bf16.*dtype f16") as caught:
        function(scale="bf16", zero=True).from_awq(**as_awq(codes, scales * 1.001, zeros))
    assert [each.filename for each in caught] == [__file__]
