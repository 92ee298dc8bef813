"""Sizes and values on which GEMM kernels are known to go wrong."""

from math import inf, nan

import pytest
import torch
from torch.nn import functional as F

from gemmforge.runtime.bits import bits_of
from gemmforge.verify import check_call, poison
from gemmforge.verify.guards import Frame, is_poison
from tests.support.machines import assert_exact, everywhere, framed, in_every_family, on_gpus, product
from tests.support.prebuilt import ACTIVATIONS, BOUNDARIES, kernels_of, recipes

FP8 = torch.float8_e4m3fn


def with_product(machine, column, width=8):
    """Operands whose product has `column` in each of its columns."""
    a = F.pad(machine.tensor(column)[:, None], (0, 7))
    return a, F.pad(machine.tensor(torch.ones(width, 1)), (0, 7))


def with_zero_product(machine, m, n):
    return machine.tensor(torch.zeros(m, 8)), machine.tensor(torch.zeros(n, 8))


@in_every_family
@pytest.mark.parametrize("k", [1, 8, 72, 133])
def test_ragged_sizes_among_nan(machine, k):
    a, b, zeros = machine.operands(129, 144, k)
    frame = Frame((129, 144), torch.bfloat16)
    for kernel in machine.each_binary("linear"):
        buffer = frame.buffer(machine.device)
        out = kernel(framed(a), framed(b), framed(zeros), out=frame.cut(buffer))
        assert_exact(out, product(a, b))
        poison(out)
        assert is_poison(buffer).all()


@everywhere
@pytest.mark.parametrize(("m", "n"), [(0, 16), (16, 0)])
def test_an_empty_problem_launches_nothing(machine, m, n, monkeypatch):
    kernel = machine.kernel("linear").pinned()
    monkeypatch.setattr(kernel, "choose", lambda *_: pytest.fail("a binary was chosen"))
    assert kernel(**machine.integers("linear", m, n, 64)).shape == (m, n)


@in_every_family
def test_no_depth_gives_the_bias(machine):
    arguments = machine.integers("linear", 70, 144, 0)
    for kernel in machine.each_binary("linear"):
        assert_exact(kernel(**arguments), arguments["bias"].double().expand(70, 144))


@in_every_family
def test_experts_with_no_rows(machine):
    arguments = machine.integers("moe_down", 150, 72, 72, 5)
    arguments["offsets"] = machine.tensor([0, 131, 131, 150, 150], torch.int32)
    a, b = arguments["a"], arguments["b"]
    wanted = torch.cat((product(a[:131], b[1]), product(a[131:], b[3]))) * arguments["router_weight"][:, None]
    for kernel in machine.each_binary("moe_down"):
        assert_exact(kernel(**arguments)[arguments["scatter"].long()], wanted)


@in_every_family
def test_one_row_and_then_two(machine):
    for m, n in [(1, 144), (2, 144), (2, 9), *[(2, 50257)] * (machine.name != "simulator")]:
        a, b, zeros = machine.operands(m, n, 72)
        for kernel in (machine.kernel("linear"), *machine.each_binary("linear")):
            assert_exact(kernel(a, b, zeros), product(a, b))


@on_gpus
def test_more_than_two_billion_elements(machine):
    m, n = 524289, 4096
    a, b, _ = machine.operands(m, n, 64)
    b = b.T.contiguous()
    c = torch.empty(m, n, dtype=torch.bfloat16, device=machine.device).random_(-7, 8)
    out = torch.empty_like(c)
    for kernel in machine.each_binary("addmm"):
        kernel(a, b, c, 1.0, 2.0, out=poison(out))
        for rows in (slice(130), slice(2**18 - 65, 2**18 + 65), slice(-130, None)):
            assert_exact(out[rows], product(a[rows], b.T) + 2 * c[rows].double())


@on_gpus
def test_a_row_stride_of_a_billion(machine):
    a, b, c = list(machine.integers("addmm", 3, 256, 64).values())[:3]
    inputs, outputs = (a.new_empty(2 * 2**30 + 512).as_strided((3, 512), (2**30, 1)) for _ in range(2))
    far_a, far_c, far_out = inputs[:, :64].copy_(a), inputs[:, 256:].copy_(c), outputs[:, :256]
    for kernel in machine.each_binary("addmm"):
        assert_exact(kernel(far_a, b, far_c, 1.0, 1.0, out=poison(far_out)), product(a, b.T) + c.double())


@on_gpus
def test_the_same_bits_at_every_depth_of_the_ring(machine):
    kernels = zip(kernels_of("linear", machine.name), machine.each_binary("linear"), strict=True)
    generator = torch.Generator(machine.device).manual_seed(0)
    zeros = machine.tensor(torch.zeros(2304))
    for built, kernel in kernels:
        for steps in range(1, built.plan.stages + 2):
            a, b = torch.randn(
                2, 2304, built.plan.tile_k * steps, device=machine.device, generator=generator
            ).bfloat16()
            for function in (kernel, *[kernel.pinned(splits=3)] * (built.launch.most_splits > 1)):
                first, out = function(a, b, zeros), a.new_empty(2304, 2304)
                again = (function(a, b, zeros, out=poison(out)) for _ in range(50))
                changed = sum((bits_of(result) != bits_of(first)).sum() for result in again)
                assert not changed, f"{built.name}, {steps} steps"
                torch.testing.assert_close(first.double(), product(a, b), rtol=2**-7, atol=0.01)


@in_every_family
def test_block_scales_across_a_split(machine):
    a, b = (machine.tensor(torch.ones(rows, 256), FP8) for rows in (1, 16))
    scales = {"a_scale": machine.tensor([[1, 4]], torch.float32), "b_scale": machine.tensor([[1, 1]], torch.float32)}
    for kernel in machine.each_binary("fp8_blockwise"):
        assert kernel.pinned(splits=2)(a, b, **scales).tolist() == [[640] * 16]


@on_gpus
def test_long_fp8_sums_are_promoted(machine):
    a, b = machine.tensor(torch.rand(2, 256, 16384, generator=torch.Generator().manual_seed(0)), FP8)
    ones = machine.tensor(torch.ones(256), torch.float32)
    for kernel in machine.each_binary("w8a8_fp8"):
        out = kernel.pinned(splits=1)(a, b, ones, ones)
        assert (out.double() / product(a.float(), b.float()) - 1).abs().max() < 0.01


@in_every_family
def test_quantising_zeros_and_a_tiny_peak(machine):
    for kernel in machine.each_binary("quant_fp8"):
        out, scale = kernel(*with_product(machine, [0, 1e-38, 2], width=144))
        assert out.float().tolist() == [[0] * 144, [0] * 144, [448] * 144]
        assert (scale.isfinite() & (scale > 0)).all()


@in_every_family
def test_e4m3_saturates_and_keeps_nan(machine):
    bias = machine.tensor([448, 465, 1000, -1000, inf, -inf, nan, 1.0625] * 2, torch.float32)
    wanted = machine.tensor([[448, 448, 448, -448, 448, -448, nan, 1] * 2], torch.float64)
    for kernel in machine.each_binary("groups"):
        assert_exact(kernel(*with_zero_product(machine, 1, 16), bias)[0].float(), wanted)


@in_every_family
def test_nan_passes_where_pytorch_passes_it(machine):
    a, b = with_product(machine, [-2, nan, 0.25, 3])
    z, half = product(a, b)[:, 0], machine.tensor(0.5, torch.float64)
    wanted = torch.stack((z.relu(), z.clamp(-1, 1), *[z.maximum(half)] * 2, *[z.minimum(half)] * 2), 1)
    for kernel in machine.each_binary("edges"):
        assert_exact(kernel(a, b)[:, :6], wanted)

    a, b, _ = machine.operands(64, 64, 8)
    bias = machine.tensor(torch.zeros(64), torch.float32)
    a[37, 3] = bias[5] = nan
    z = product(a, b) + bias
    for kernel in machine.each_binary("groups"):
        _, peak, _, top = kernel(a, b, bias)
        assert_exact(peak, z.view(64, 2, 32).amax(2))
        assert_exact(top, z.view(2, 32, 64).amax(1))


@in_every_family
def test_every_finite_bf16_through_each_activation(machine):
    x = torch.arange(2**16).to(torch.int16).view(torch.bfloat16)
    x = x[x.isfinite()][:: 251 if machine.name == "simulator" else 1]
    a, b = with_product(machine, x)
    x = a[:, 0].double()
    functions = {"gelu_tanh": lambda x: F.gelu(x, approximate="tanh"), "erf": torch.erf}
    wanted = torch.stack([(functions.get(op) or getattr(F, op))(x) for op in ACTIVATIONS], 1)
    for kernel in machine.each_binary("activations"):
        out = kernel(a, b)
        torch.testing.assert_close(out.double(), wanted, rtol=2e-6, atol=2e-6)
        assert (verdict := check_call(recipes()["activations"], {"a": a, "b": b}, out)).ok, str(verdict)


@in_every_family
def test_padding_never_counts(machine):
    a, b = with_zero_product(machine, 35, 48)
    bias = -3 - machine.tensor(torch.arange(48), torch.float32) / 8
    for kernel in machine.each_binary("groups"):
        _, peak, total, top = kernel(a, b, bias)
        assert peak.tolist() == [[-3, -7]] * 35 and top.tolist() == [bias.tolist()] * 2
        sums = torch.stack((bias[:32].exp().sum(), bias[32:].exp().sum()))
        torch.testing.assert_close(total, sums.expand(35, 2), rtol=1e-5, atol=0)


@in_every_family
def test_the_accumulator_narrows_only_at_a_cast(machine):
    a, b = machine.tensor([[256, 1, 0, 0, 0, 0, 0, 0]]), machine.tensor(torch.ones(8, 8))
    for kernel in machine.each_binary("edges"):
        assert kernel(a, b)[0, 6:].tolist() == [1, 0]


@in_every_family
def test_inputs_broadcast_by_name_when_m_equals_n(machine):
    a, b, mask, by_row, by_col = machine.integers("masked", 144, 144, 72).values()
    wanted = torch.where(mask, product(a, b) + by_row[:, None], product(a, b) * by_col)
    for kernel in machine.each_binary("masked"):
        assert_exact(kernel(a, b, mask, by_row, by_col), wanted)


@in_every_family
def test_exact_quotients_and_roots_decide_as_in_pytorch(machine):
    acc = torch.arange(-252.0, 253.0)
    divisor = torch.where(acc % 3 == 0, acc / 3, 7).where(acc != 0, 41)
    names = {**vars(torch), "acc": acc, "divisor": divisor}
    wanted = torch.stack([eval(expression, names).float().round().int() for expression in BOUNDARIES], 1)
    for kernel in machine.each_binary("boundaries"):
        out = kernel(*with_product(machine, acc, 16), machine.tensor(divisor, torch.float32))
        assert torch.equal(out[:, : len(BOUNDARIES)].cpu(), wanted)


@everywhere
def test_a_power_of_integers_is_exact(machine):
    for kernel in machine.each_binary("powers"):
        out = kernel(*with_product(machine, torch.arange(-1, 42)))
        assert out[:, 0].tolist() == [-1, *(3**k - 1 for k in range(40)), *[2**63 - 1] * 2]


@in_every_family
def test_argmax_and_argmin_break_ties_and_rank_nan_as_pytorch_does(machine):
    choices = torch.tensor([0.0, -0.0, 1, 1, -1, -1, inf, -inf] * 10 + [nan])
    x = choices[torch.randint(len(choices), (70, 136), generator=torch.Generator().manual_seed(0))]
    x[3], x[:, 5] = -inf, inf
    across = torch.stack([block.argmax(1) + 32 * at for at, block in enumerate(x.split(32, 1))], 1)
    down = torch.stack([block.argmin(0) + 16 * at for at, block in enumerate(x.split(16, 0))])
    for kernel in machine.each_binary("positions"):
        found = kernel(*with_zero_product(machine, 70, 136), x.to(machine.device))
        assert torch.equal(found[0].cpu(), across) and torch.equal(found[1].cpu(), down.int())
