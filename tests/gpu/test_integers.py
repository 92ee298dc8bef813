"""Bitwise operations, `int` inputs and random numbers, against Python's own integers and published vectors."""

import pytest
import torch

from gemmforge.oracle.maths import philox_words
from tests.support.handwritten import philox, uniform
from tests.support.machines import everywhere, in_every_family
from tests.support.prebuilt import BITS, COMPARISONS

ONES = 2**32 - 1
# Random123's known answers for philox4x32 with 10 rounds: the counter, the key and the result.
VECTORS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((ONES,) * 4, (ONES, ONES), (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.mark.parametrize(("counter", "key", "words"), VECTORS)
def test_both_references_give_the_published_vectors(counter, key, words):
    assert tuple(map(int, philox_words([*map(torch.tensor, counter)], [*map(torch.tensor, key)]))) == words
    assert tuple(map(int, philox(counter, key))) == words


@in_every_family
def test_uniform_is_philox_of_the_seed_and_the_place(machine):
    a, b = machine.tensor(torch.ones(2, 70, 8)), machine.tensor(torch.ones(2, 136, 8))
    for kernel in machine.every_way("uniform"):
        assert kernel(a, b, 0)[0, 0, :4].tolist() == [(word >> 8) / 2**24 for word in VECTORS[0][2]]
        for seed in (-1, 0x0123456789ABCDEF):
            assert torch.equal(
                kernel(a, b, seed).cpu(), torch.stack([uniform(seed, 70, 136, batch) for batch in (0, 1)])
            )


@in_every_family
def test_comparing_uniform_with_a_limit_is_exact(machine):
    """Each comparison meets limits at its own draw, and at the floats on either side."""
    ends = torch.tensor([0, -0.0, 1e-45, 2**-24, 1 - 2**-24, 1, -3, 300, 1e38, torch.inf, -torch.inf, torch.nan])
    count, rows = len(COMPARISONS), torch.arange(6 * len(COMPARISONS))
    u = uniform(5, len(rows) + len(ends), 2 * count, 0)
    drawn = u[rows, rows % count]
    limit = torch.cat([drawn.nextafter(drawn + (rows // count % 3 - 1)), ends])
    wanted = [eval(COMPARISONS[col % count], {"u": u[:, col], "limit": limit}) for col in range(2 * count)]
    a, b = machine.tensor(torch.ones(len(u), 8)), machine.tensor(torch.ones(2 * count, 8))
    for kernel in machine.each_binary("thresholds"):
        assert torch.equal(kernel(a, b, 5, limit.to(machine.device)).cpu(), torch.stack(wanted, 1))


@in_every_family
def test_bits_are_those_of_pytorch(machine):
    counts = torch.tensor([-(2**40), -64, -1, 0, 1, 31, 32, 33, 62, 63, 64, 65, 2**32 + 1])
    values = torch.tensor([0, 1, -1, 0x5A, 2**31, -(2**31), 0x0123456789ABCDEF, -(2**63)])
    x, y = torch.cartesian_prod(values, counts).T.contiguous()
    byte, big = (x & 255).to(torch.uint8), -(2**62) - 12345
    wanted = torch.stack([eval(form, {"x": x, "y": y, "byte": byte.long(), "big": big}) for form in BITS], 1)
    a, b = machine.tensor(torch.ones(len(x), 8)), machine.tensor(torch.ones(16, 8))
    for kernel in machine.each_binary("bits"):
        out = kernel(a, b, *(each.to(machine.device) for each in (x, y, byte)), big)
        assert torch.equal(out[:, : len(BITS)].cpu(), wanted)


@everywhere
def test_an_int_is_refused_unless_it_is_one_of_64_bits(machine):
    kernel, ones = machine.kernel("uniform"), machine.tensor(torch.ones(1, 8, 8))
    kernel(ones, ones, 2**63 - 1)
    with pytest.raises(ValueError, match=r"`seed` must lie in \[-2\^63, 2\^63\)"):
        kernel(ones, ones, 2**63)
    with pytest.raises(TypeError, match="`seed` must be a Python integer, got float"):
        kernel(ones, ones, 1.0)
