"""A batched call takes any leading dimensions, and broadcasts its operands along them as `torch.matmul` does."""

import itertools
import math
import warnings

import pytest
import torch

from gemmforge.recipe.signature import signature_of
from gemmforge.runtime.batches import broadcast_of
from gemmforge.runtime.views import SlowPathWarning
from gemmforge.verify import check_call
from tests.support.machines import assert_exact, everywhere, in_every_family, product
from tests.support.prebuilt import recipes


def operands(machine, of_a, of_b):
    generator = torch.Generator().manual_seed(0)
    return [
        machine.tensor(torch.randint(-3, 4, (*lead, rows, 16), generator=generator))
        for lead, rows in ((of_a, 5), (of_b, 8))
    ]


@in_every_family
@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [((), ()), ((3,), ()), ((), (2, 2)), ((2, 1), (3,)), ((2, 2, 3), (2, 2, 1)), ((2, 1, 2), (1, 3, 1))],
)
def test_operands_broadcast_with_no_copy(machine, of_a, of_b):
    a, b = operands(machine, of_a, of_b)
    wanted = product(a, b)
    strided = [x.expand(*wanted.shape[:-2], -1, -1) for x in (a, b)]
    for kernel in machine.every_way("bmm"):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for given in ((a, b), strided, (a, b)):
                assert_exact(kernel(*given), wanted)


@everywhere
def test_dimensions_that_do_not_flatten_are_copied(machine):
    a, b = operands(machine, (3, 2), (2, 3))
    out = machine.tensor(torch.zeros(3, 2, 5, 8)).transpose(0, 1)
    with pytest.warns(SlowPathWarning, match="must flatten"):
        machine.kernel("bmm").pinned()(a.transpose(0, 1), b, out=out)
    assert_exact(out, product(a.transpose(0, 1), b))


@everywhere
@pytest.mark.parametrize("name", ["batched_blockwise", "terms_batched", "total_batched", "parts_batched", "uniform"])
def test_scales_terms_totals_and_random_numbers_follow(machine, name):
    given, signature = machine.integers(name, 16, 48, 128, 6), signature_of(recipes()[name])
    for spec in (spec for spec in signature.arguments if spec.has_e):
        own = given[spec.name].unflatten(0, (2, 3))
        given[spec.name] = {"a": own[:, :1], "b": own[1], "": own}[spec.side]
    assert check_call(recipes()[name], given, machine.kernel(name)(**given)).ok


@everywhere
def test_leading_dimensions_that_do_not_broadcast_are_refused(machine):
    with pytest.raises(ValueError, match=r"`b` has the leading dimensions \[2\], which do not broadcast with \[2, 3\]"):
        machine.kernel("bmm")(*operands(machine, (2, 3), (2,)))


def test_every_pattern_of_broadcasts_finds_its_matrix():
    spec, batches = signature_of(recipes()["bmm"]).arguments[0], (2, 3, 1, 2, 2)
    for own in itertools.product(*({1, length} for length in batches)):
        numbered = torch.arange(math.prod(own)).view(*own, 1, 1)
        outer, inner, count, kept = broadcast_of([(spec, numbered)], batches)
        whole = numbered.expand(*batches, 1, 1)
        matrices, batch = whole[tuple(slice(None if each else 1) for each in kept)].flatten(), torch.arange(24)
        assert torch.equal(matrices[batch // outer * count + batch // inner % count], whole.flatten())
