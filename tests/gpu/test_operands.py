"""Low-precision and packed operands: every format under the verifier, and fixed values that no oracle computes."""

from math import nan

import pytest
import torch
from torch.nn.functional import silu

from gemmforge.build.options import Options
from gemmforge.build.pipeline import fill
from gemmforge.build.store import Built
from gemmforge.plan.candidates import fallback_chains
from gemmforge.targets import DEFAULT_TARGET
from gemmforge.verify.run import verify_kernels
from tests.support.machines import assert_exact, everywhere, product
from tests.support.operand_recipes import operand_recipes
from tests.support.prebuilt import OUT, operand_chains
from tests.support.refusals import is_known_refusal

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)
# Each row starts one byte later, so that every byte meets every lane and register.
BYTES = ((torch.arange(72)[:, None] + torch.arange(256)) % 256).to(torch.uint8)
NIBBLES = torch.stack([BYTES % 16, BYTES // 16], -1).flatten(1).long()


@pytest.fixture(scope="module")
def results():
    """All are verified at once, since that spreads them over processes."""
    options = Options(OUT / "tests")
    results = fill(operand_chains(), options)
    return results + verify_kernels([result for result in results if isinstance(result, Built)], options)


@pytest.mark.gpu
@pytest.mark.parametrize("name", operand_recipes())
def test_on_the_gpu(results, name):
    own = [result for result in results if result.recipe.name == name]
    assert not (failures := [str(result) for result in own if not isinstance(result, Built)]), "\n".join(failures)
    assert {built.evidence for built in own} == {"hardware"}


@pytest.mark.parametrize(
    "name", [name for name, each in operand_recipes().items() if not is_known_refusal(each, DEFAULT_TARGET, "gluon")]
)
def test_in_the_simulator(name):
    from tests.support.simulated import assert_simulates

    recipe = operand_recipes()[name]
    plan = fallback_chains(recipe, DEFAULT_TARGET, "gluon")[-1][0]
    assert_simulates(recipe, plan)


def assert_weights(machine, name, wanted, dtype, b, **scales):
    """Rows of the identity pick single weights out, so each shows as the kernel decoded it."""
    picked = torch.arange(0, wanted.shape[1], 17 if machine.name == "simulator" else 1)
    a = machine.tensor(torch.eye(wanted.shape[1])[picked], dtype)
    for kernel in machine.each_binary(name):
        result = kernel(a, b.to(machine.device), **{key: x.to(machine.device) for key, x in scales.items()})
        assert_exact(result.cpu(), wanted.T[picked])


def cycle(values, blocks, dtype):
    places = 3 * torch.arange(len(BYTES))[:, None] + torch.arange(blocks)
    return torch.tensor(values)[places % len(values)].to(dtype)


@everywhere
def test_every_mxfp4_code_from_the_least_scale_to_nan(machine):
    scales = cycle([127, 0, 1, 120, 128, 131, 252], 16, torch.uint8)
    scales[5, 3] = 255
    wanted = E2M1[NIBBLES] * torch.exp2(scales.double() - 127).repeat_interleave(32, 1)
    wanted[5] = nan
    assert_weights(machine, "mxfp4", wanted, torch.bfloat16, BYTES, b_scale=scales)


@everywhere
def test_every_nvfp4_code(machine):
    scales = cycle([1, 448, -1.75, 2**-9, 0], 32, torch.float8_e4m3fn)
    wanted = E2M1[NIBBLES] * scales.double().repeat_interleave(16, 1)
    assert_weights(machine, "e2m1_f16", wanted, torch.float16, BYTES, b_scale=scales)


@everywhere
@pytest.mark.parametrize(("name", "dtype", "block"), [("w4a16", torch.bfloat16, 128), ("u4_f16", torch.float16, 64)])
def test_every_u4_code_less_its_zero(machine, name, dtype, block):
    scales, zeros = (cycle(values, 512 // block, dtype) for values in ([1, -3, 2**-9, 1024], [0, 8, 7.5, 15, -2]))
    wanted = (NIBBLES - zeros.double().repeat_interleave(block, 1)) * scales.double().repeat_interleave(block, 1)
    assert_weights(machine, name, wanted, dtype, BYTES, b_scale=scales, b_zero=zeros)


@everywhere
@pytest.mark.parametrize(
    ("name", "dtype", "scale", "block", "zero"),
    [
        ("w4a16_symmetric", torch.bfloat16, torch.bfloat16, 128, 8),
        ("symmetric_f16", torch.float16, torch.float16, 32, 8),
        ("symmetric_f32_scales", torch.bfloat16, torch.float32, 64, 7),
    ],
)
def test_every_u4_code_less_a_constant(machine, name, dtype, scale, block, zero):
    scales = cycle([1, -3, 2**-9, 1024], 512 // block, scale)
    wanted = (NIBBLES - zero) * scales.double().repeat_interleave(block, 1)
    assert_weights(machine, name, wanted, dtype, BYTES, b_scale=scales)


@everywhere
def test_every_u4_code_beside_fp8(machine):
    scales, tokens = cycle([1, -3, 2**-9, 1024], 4, torch.bfloat16), 31 if machine.name == "simulator" else 512
    wanted = (NIBBLES - 8) * scales.double().repeat_interleave(128, 1) / 4
    assert_weights(
        machine, "w4a8", wanted, torch.float8_e4m3fn, BYTES, b_scale=scales, a_scale=torch.full((tokens, 1), 0.25)
    )


@everywhere
@pytest.mark.parametrize(
    ("name", "dtype", "block"),
    [("w8a16", torch.bfloat16, 256), ("i8_groups", torch.bfloat16, 128), ("i8_groups_f16", torch.float16, 32)],
)
def test_every_i8_weight(machine, name, dtype, block):
    codes, scales = BYTES.view(torch.int8), cycle([1, -2, 2**-9, 64], 256 // block, dtype)
    assert_weights(machine, name, codes * scales.double().repeat_interleave(block, 1), dtype, codes, b_scale=scales)


@everywhere
def test_a_broadcast_operand_keeps_its_own_scales(machine):
    arguments = machine.integers("fp8_rows", 5, 104, 64, 3)
    a, b = (arguments[side].double() for side in "ab")
    a, b = a * arguments["a_scale"], b * arguments["b_scale"].float().repeat_interleave(48, 1)[:, :104]
    for kernel in machine.each_binary("fp8_rows"):
        result = kernel(**arguments | {"b": arguments["b"][1:2], "b_scale": arguments["b_scale"][1:2]})
        assert_exact(result, a @ b[1].T)


@everywhere
def test_every_finite_e5m2_weight(machine):
    codes = torch.where(BYTES % 128 < 124, BYTES, 0)
    scales = cycle([1, -0.5, 0.25], 8, torch.float16)
    # An e5m2 is the upper byte of an f16.
    wanted = (codes.short() << 8).view(torch.float16).double() * scales.double().repeat_interleave(32, 1)
    assert_weights(machine, "fp8_weights_f16", wanted, torch.float16, codes.view(torch.float8_e5m2), b_scale=scales)


@everywhere
def test_tf32_has_the_range_of_f32_and_ten_bits_of_mantissa(machine):
    a = machine.tensor([[1 + 2**-10, 2.0**100, -(2.0**-100), 1 + 2**-12]], torch.float32)
    for kernel in machine.each_binary("tf32"):
        result = kernel(a, machine.tensor(torch.eye(4), torch.float32))
        assert torch.equal(result[:, :3], a[:, :3]) and 1 <= result[0, 3] <= a[0, 3]


@everywhere
def test_int8_sums_are_exact_beyond_f32(machine):
    a, b = torch.full((3, 1056), -128), torch.full((8, 1056), -128)
    a[:, 0], b[:, 0] = 127, 1
    for kernel in machine.each_binary("i8_exact"):
        assert kernel(machine.tensor(a, torch.int8), machine.tensor(b, torch.int8)).eq(17_285_247).all()


@everywhere
def test_packed_weights_give_the_plain_product(machine):
    a, b = machine.tensor(torch.randint(-3, 4, (2, 48, 80), generator=torch.Generator().manual_seed(0)), torch.float16)
    for kernel in machine.each_binary("pretiled"):
        assert_exact(kernel(a, kernel.pack_b(b)), product(a, b))


@everywhere
def test_swiglu_fp8_feeds_fp8_blockwise(machine):
    up, down = machine.kernel("swiglu_fp8"), machine.kernel("fp8_blockwise")
    generator = torch.Generator().manual_seed(0)
    shapes = (13, 64), (768, 64), (768,), (136, 384)
    x, gate_up, bias, weight = (machine.tensor(torch.randn(shape, generator=generator) / 2) for shape in shapes)
    hidden, hidden_scale = up(x, gate_up, bias)
    codes, scale = down.quantize_b(weight)
    result = down(hidden, codes, a_scale=hidden_scale, b_scale=scale)

    a = hidden.double() * hidden_scale.repeat_interleave(128, 1)
    b = codes.double() * scale.repeat_interleave(128, 0)[:136].repeat_interleave(128, 1)
    assert ((result - product(a, b)).abs() <= 2**-8 * product(a.abs(), b.abs())).all()
    gates, ups = (product(x, gate_up) + bias).chunk(2, 1)
    unquantised = product(silu(gates) * ups, weight)
    assert (result - unquantised).norm() < 0.06 * unquantised.norm()  # two roundings to 4 bits, and one to 8


@everywhere
@pytest.mark.parametrize(
    ("name", "key", "spoil", "error"),
    [
        ("fp8_blockwise", "a_scale", lambda scale: scale.T, ValueError),
        ("fp8_blockwise", "b_scale", lambda scale: scale[:1], ValueError),
        ("fp8_blockwise", "b_scale", lambda scale: scale.bfloat16(), TypeError),
        ("mxfp4", "b_scale", lambda scale: scale.view(torch.float8_e4m3fn), TypeError),
        ("w4a16", "b_zero", lambda zero: zero[:, :2], ValueError),
        ("w8a16", "b_scale", lambda scale: scale[:, 0], ValueError),
    ],
)
def test_a_wrong_scale_is_refused_before_any_launch(machine, name, key, spoil, error):
    arguments, out = machine.integers(name, 5, 136, 384), machine.tensor(torch.ones(5, 136))
    with pytest.raises(error, match=key):
        machine.kernel(name)(**arguments | {key: spoil(arguments[key])}, out=out)
    assert out.eq(1).all()
