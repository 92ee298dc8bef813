"""`transform: packed`. tests/gpu/test_operands.py runs its kernels."""

import pytest
import torch

from gemmforge.errors import RecipeError
from gemmforge.recipe import serial
from gemmforge.runtime.packing import pack_codes, unpack_codes
from gemmforge.runtime.views import SlowPathWarning
from tests.runtime.test_checkpoints import as_awq, as_gptq, sample
from tests.support.inline import inline, scaled
from tests.support.operand_recipes import MXFP4, packed
from tests.support.oracle_device import oracle_function

U4 = scaled("u4", "f16", 1, 32, zero=True)
E2M1_VALUES = [sign * x for sign in (1, -1) for x in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def functions(b):
    return [oracle_function(inline(name="f", a="f16", b=each)) for each in (b, packed(b))]


def codes_and_words(format):
    """The codes as [row, pair, lane, element], and each lane's word."""
    codes = torch.randint(16, (50, 4, 4, 2), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    words = pack_codes((codes[..., 0] | codes[..., 1] << 4).flatten(1), format).view(torch.int32)
    return codes.long(), words.view(50, 4).long() & 0xFFFFFFFF


def halves(pairs):
    return torch.stack([torch.stack((pair & 0xFFFF, pair >> 16 & 0xFFFF), -1) for pair in pairs], 1)


def test_u4_pairs_are_a_shift_and_a_mask_away():
    codes, word = codes_and_words("u4")
    assert torch.equal(halves([word >> shift & 0x000F000F for shift in (0, 4, 8, 12)]), codes)


def test_e2m1_pairs_are_shifts_and_masks_away_from_bf16():
    codes, word = codes_and_words("e2m1")
    shifted = [word, word << 4, word >> 6 | word << 26, word << 6 & 0x80C080C0 | word >> 2 & 0x01000100]
    tiny = halves([each & 0x81C081C0 for each in shifted]).to(torch.int16).view(torch.bfloat16)
    assert torch.equal(tiny.double() * 2.0**126, torch.tensor(E2M1_VALUES).double()[codes])


@pytest.mark.parametrize("format", ["u4", "e2m1"])
@pytest.mark.parametrize("shape", [(3, 5, 48), (0, 16), (4, 0)])
def test_packing_loses_nothing(format, shape):
    plain = torch.randint(256, shape, dtype=torch.uint8)
    assert torch.equal(unpack_codes(pack_codes(plain, format), format), plain)


@pytest.mark.parametrize("b", [U4, MXFP4], ids=["u4", "e2m1"])
def test_it_gives_what_the_plain_order_gives(b):
    a, weights = torch.randn(3, 96).half(), torch.randn(8, 96)
    plain, fast = functions(b)
    (data, *scales), (own, *_) = plain.quantize_b(weights), fast.quantize_b(weights)
    keys = dict(zip(("b_scale", "b_zero"), scales, strict=False))
    assert own.shape == (8, 3, 4, 4) and torch.equal(own, fast.pack_b(data))
    assert torch.equal(fast(a, own, **keys), plain(a, data, **keys))
    with pytest.warns(SlowPathWarning, match="`b` is copied"):
        assert torch.equal(fast(a, own.mT.contiguous().mT, **keys), plain(a, data, **keys))
    # The second is the shape of gpt-oss's blocks.
    for other in (data, data.unflatten(-1, (-1, 16))):
        with pytest.raises(ValueError, match="`b` must be 4-D"):
            fast(a, other, **keys)
    with pytest.raises(ValueError, match="K a multiple of 32"):
        fast.pack_b(data[:, :40])


def test_checkpoints_are_packed_as_they_are_read():
    plain, fast = functions(U4)
    stored = sample(depth=96)[:3]
    for verb, tensors in (("from_gptq", as_gptq(*stored)), ("from_awq", as_awq(*stored))):
        assert torch.equal(getattr(fast, verb)(**tensors)[0], fast.pack_b(getattr(plain, verb)(**tensors)[0]))
    with pytest.raises(ValueError, match="K is 80, and `transform: packed` needs a multiple of 32"):
        fast.from_gptq(**as_gptq(*sample(depth=80)[:3]))


def test_it_is_part_of_the_recipe():
    recipe = inline(b=packed(MXFP4))
    assert serial.from_json(serial.to_json(recipe)).b == recipe.b
    assert serial.fingerprint(recipe) != serial.fingerprint(inline(b=MXFP4))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"b": packed(scaled("i8", "bf16", 1, 128))}, "only 4-bit weights beside a 16-bit a"),
        ({"a": "e4m3", "b": packed(MXFP4)}, "only 4-bit weights beside a 16-bit a"),
        ({"a": packed(MXFP4), "b": MXFP4}, "only 4-bit weights beside a 16-bit a"),
        ({"b": packed(MXFP4), "shapes": [{"m": 1, "n": 8, "k": 48}]}, "packed weights need a multiple of 32"),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(RecipeError, match=message):
        inline(**keys)
