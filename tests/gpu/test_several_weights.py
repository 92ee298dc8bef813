"""`parts` and `terms`, against plain PyTorch."""

import warnings

import pytest
import torch

from tests.support.machines import assert_exact, everywhere, in_every_family, product


def integers(machine, *shapes, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(0)
    return [machine.tensor(torch.randint(-3, 4, shape, generator=generator), dtype) for shape in shapes]


@in_every_family
@pytest.mark.filterwarnings("ignore:.*slower path")
@pytest.mark.parametrize("widths", [(136, 8, 72), (5, 0, 67)])
def test_widths_are_free_and_columns_start_again(machine, widths):
    a, merged = integers(machine, (20, 24), (sum(widths), 24))
    q, k, v = (product(a, merged) / 2).split(widths, 1)
    wanted = q + 1 + torch.arange(widths[0], device=a.device), k, v * torch.arange(20, device=a.device)[:, None]
    for kernel in machine.every_way("parts_apart"):
        for result, right in zip(kernel(a, *merged.split(widths)), wanted, strict=True):
            assert_exact(result, right)


@everywhere
def test_nothing_is_copied_and_a_repeated_call_reads_its_own_weights(machine):
    a, gate, up = integers(machine, (2, 5, 16), (72, 16), (72, 16))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for first, second in ((gate, up), (up, gate), (gate, gate)):
            x, y = product(a, first), product(a, second)
            assert_exact(machine.kernel("parts_gated")(a, first, second), x.relu() * y + x)


@everywhere
def test_a_value_as_wide_as_the_product_is_the_concatenation(machine):
    a, x, y, z, c = integers(machine, (9, 16), (24, 16), (80, 16), (24, 16), (9, 24))
    (bias,) = integers(machine, (128,), dtype=torch.float32)
    whole = product(a, torch.cat([x, y, z])) + bias + torch.arange(128, device=a.device)
    wanted = whole, whole[:, :24] - whole[:, 104:] * c, whole[:, 24:104].reshape(9, 10, 8).sum(2)
    for kernel in machine.every_way("parts_mixed"):
        results = kernel(a, x, y, z, bias, c)
        for result, right in zip(results, (*wanted, whole.view(9, 16, 8).amax(2)), strict=True):
            assert_exact(result, right)


@everywhere
def test_a_misuse_of_parts_is_refused(machine):
    a, wide, narrow, odd, short = integers(machine, (4, 16), (24, 16), (16, 16), (20, 16), (24, 8))
    gated, mixed = machine.kernel("parts_gated"), machine.kernel("parts_mixed")
    with pytest.raises(ValueError, match=r"`gate` and `up` meet in the epilogue.* 24 and 16 columns"):
        gated(a, wide, narrow)
    with pytest.raises(ValueError, match=r"`up` must have shape \[up, K\] = \[24, 16\]"):
        gated(a, wide, short)
    with pytest.raises(ValueError, match=r"straddle two parts.*`y` has the width 20"):
        mixed(a, wide, odd, wide, *integers(machine, (68,), dtype=torch.float32), *integers(machine, (4, 24)))


@in_every_family
@pytest.mark.parametrize(("k", "rank"), [(72, 16), (0, 136), (64, 0), (0, 0)])
def test_terms_add_up(machine, k, rank):
    a, b, low, up = integers(machine, (2, 10, k), (40, k), (2, 10, rank), (40, rank))
    for kernel in machine.every_way("terms_two"):
        assert_exact(kernel(a, b, low, up), product(a, b) + product(low, up))


@everywhere
def test_a_term_of_another_shape_is_refused(machine):
    a, b, low, up = integers(machine, (6, 16), (8, 16), (6, 24), (8, 24))
    with pytest.raises(ValueError, match=r"`b2` must have shape \[N, K2\] = \[8, 24\], got \[8, 16\]"):
        machine.kernel("terms_two")(a, b, low, b)
    with pytest.raises(ValueError, match=r"`a2` must have shape \[M, K2\] = \[6, 24\], got \[8, 24\]"):
        machine.kernel("terms_two")(a, b, up, up)
