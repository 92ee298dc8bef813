"""Inputs with a default, None in `out=`, outputs that an input scatters, and column-major inputs."""

import itertools
import math
import warnings

import pytest
import torch

from gemmforge.oracle import reference_function
from gemmforge.runtime.views import SlowPathWarning
from tests.support.machines import assert_exact, everywhere, framed, in_every_family, on_gpus, product
from tests.support.prebuilt import recipes

DEFAULTS = {"alpha": 0.5, "bias": 3, "c": -0.25, "keep": True, "step": -7, "count": 2}


def with_defaults(a, b, alpha, gain, bias, c, keep, step, count):
    keep = torch.as_tensor(keep, device=a.device)
    return torch.where(keep, product(a, b) * alpha + bias + c, gain[:, None]) + step + count


@in_every_family
def test_none_reads_as_the_default(machine):
    given = machine.integers("defaults", 37, 48, 16)
    for kernel in machine.every_way("defaults"):
        for omitted in ((), ("alpha", "c", "step"), ("bias", "keep", "count"), DEFAULTS):
            wanted = with_defaults(**given | {name: DEFAULTS[name] for name in omitted})
            for _ in range(2):
                assert_exact(kernel(**given | dict.fromkeys(omitted)), wanted)


@everywhere
@pytest.mark.parametrize("depth", [16, 0])
def test_trailing_inputs_may_be_left_out_whatever_b_holds(machine, depth):
    given = machine.integers("defaults", 5, 16, depth)
    a, b, gain = given["a"], given["b"], given["gain"]
    b[0] = math.nan
    kernel = machine.kernel("defaults")
    assert_exact(kernel(a, b, None, gain), with_defaults(a, b, gain=gain, **DEFAULTS))
    with pytest.raises(TypeError, match="missing required arguments: alpha"):
        kernel(a, b, gain=gain)
    with pytest.raises(TypeError, match="`gain` must be a tensor"):
        kernel(a, b, None, None)


def caches(machine, rows, other_rows, n):
    shapes = ((rows, n, torch.bfloat16), (rows, n // 16, torch.float32), (other_rows, n, torch.float16))
    return [framed(machine.tensor(torch.full(shape, -5.0), dtype)) for *shape, dtype in shapes]


@in_every_family
def test_each_output_follows_its_own_list(machine):
    m, n = 70, 48
    a, b, *_ = machine.integers("cache_write", m, n, 16).values()
    slot = torch.randperm(300, generator=torch.Generator().manual_seed(0))[:m]
    slot[:5] = torch.tensor([-1, 300, 2**32 + 1, -(2**32) + 2, 2**31])
    other = torch.arange(m - 1, -1, -1, dtype=torch.int32)
    acc = product(a, b).cpu()
    wanted = [torch.full(shape, -5.0, dtype=torch.float64) for shape in ((300, n), (300, 3), (9, n))]
    wanted[0][slot[5:]], wanted[1][slot[5:]] = acc[5:] + 1, acc[5:].view(-1, 3, 16).amax(-1)
    wanted[2] = (2 * acc).flip(0)[:9]
    for kernel in machine.every_way("cache_write"):
        for _ in range(2):
            given = caches(machine, 300, 9, n)
            q, *rest = kernel(a, b, slot.to(a.device), other.to(a.device), out=(None, *given))
            assert all(result is cache for result, cache in zip(rest, given, strict=True))
            for result, right in zip((q, *rest), (acc, *wanted), strict=True):
                assert_exact(result.cpu(), right)


@everywhere
def test_leading_dimensions_and_caches_with_no_rows(machine):
    a, b, slot, other = machine.integers("cache_write", 6, 32, 16).values()
    kernel = machine.kernel("cache_write")
    q, k, _, _ = kernel(a.view(2, 3, 16), b, slot.view(2, 3), other.view(2, 3), out=(None, *caches(machine, 6, 0, 32)))
    assert_exact(q, product(a, b).view(2, 3, 32))
    assert_exact(k[slot], product(a, b) + 1)


@everywhere
def test_a_scattered_output_must_be_given(machine):
    given = machine.integers("cache_write", 6, 32, 16)
    k, peak, v = caches(machine, 6, 6, 32)
    for kernel in (machine.kernel("cache_write"), reference_function(recipes()["cache_write"])):
        for out, label in ((None, r"`out\[1\]` \(k\)"), ((None, k, peak, None), r"`out\[3\]` \(v\)")):
            with pytest.raises(TypeError, match=f"{label} must be given, since `(slot|other)` scatters"):
                kernel(**given, out=out)
        with pytest.raises(ValueError, match=r"\(k\) must have shape \[rows, N\]"):
            kernel(**given, out=(None, k[:, :16], peak, v))
        with pytest.raises(ValueError, match="overlaps"):
            kernel(**given, out=(k, k, peak, v))


@everywhere
def test_none_in_out_allocates_that_output(machine):
    given, kernel = machine.integers("positions", 16, 32, 8), machine.kernel("positions")
    wanted = kernel(**given)
    for mask in itertools.product((False, True), repeat=2):
        for _ in range(2):
            out = [torch.zeros_like(each) if own else None for each, own in zip(wanted, mask, strict=True)]
            results = kernel(**given, out=out)
            assert all(map(torch.equal, results, wanted))
            assert tuple(result is each for result, each in zip(results, out, strict=True)) == mask


@on_gpus
def test_a_captured_call_writes_the_slots_of_each_replay(machine):
    a, b, slot, other = machine.integers("cache_write", 6, 32, 16).values()
    kernel, given = machine.kernel("cache_write"), caches(machine, 12, 6, 32)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        _, k, _, _ = kernel(a, b, slot, other, out=(None, *given))
    for _ in range(2):
        graph.replay()
        assert_exact(k[slot], product(a, b) + 1)
        slot += 6


@in_every_family
def test_column_major_inputs_are_read_in_place(machine):
    a, b, c, wide = machine.integers("turned", 136, 72, 16).values()
    assert c.stride(0) == wide.stride(0) == 1
    for kernel in machine.each_binary("turned"):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert_exact(kernel(a, b, c, wide), product(a, b) + c + wide)
    with pytest.warns(SlowPathWarning, match="`c` is copied"):
        assert_exact(kernel(a, b, c.contiguous(), wide), product(a, b) + c + wide)
