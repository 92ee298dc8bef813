"""Reductions over whole rows and columns, against plain PyTorch."""

import math

import pytest
import torch

from gemmforge.oracle import reference_function
from tests.support.machines import assert_exact, everywhere, in_every_family, on_gpus, product
from tests.support.prebuilt import recipes


@everywhere
@pytest.mark.parametrize(("name", "dim", "size"), [("total_rows", 1, (3, 16520)), ("total_columns", 0, (16520, 8))])
def test_an_axis_with_more_partial_results_than_one_step_takes(machine, name, dim, size):
    a, b = machine.integers(name, *size, 8).values()
    acc = product(a, b)
    for kernel in machine.every_way(name):
        total, mean, largest, least, lse, _, count, first, _ = kernel(a, b)
        for result, right in ((total, acc.sum(dim)), (largest, acc.amax(dim)), (least, acc.amin(dim))):
            assert_exact(result, right)
        assert torch.equal(count.long(), (acc > 0).sum(dim)) and torch.equal(first, acc.argmax(dim))
        torch.testing.assert_close((mean, lse), (acc.mean(dim).float(), acc.logsumexp(dim).float()))


@in_every_family
def test_the_first_of_equals_wins_and_the_first_nan_over_all(machine):
    a, b = machine.tensor([[1.0] * 8, [-1.0] * 8, [0.0] * 8]), machine.tensor(torch.zeros(200, 8))
    b[[70, 71, 190]], b[[130, 199]] = 1, -1
    for kernel in machine.every_way("greedy"):
        assert kernel(a, b).tolist() == [70, 130, 0]
        assert kernel(a[None], b).tolist() == [[70, 130, 0]]
    b[[140, 195]] = math.nan
    for kernel in machine.every_way("greedy"):
        assert kernel(a, b).tolist() == [140] * 3


@everywhere
@pytest.mark.parametrize(("name", "size"), [("total_rows", (5, 0)), ("total_columns", (0, 5))])
def test_the_total_of_nothing_is_its_identity(machine, name, size):
    a, b = (machine.tensor(torch.ones(rows, 8)) for rows in size)
    for kernel in (machine.kernel(name), reference_function(recipes()[name])):
        for result, right in zip(kernel(a, b), (0, math.nan, -math.inf, math.inf, -math.inf, 1, 0), strict=False):
            assert_exact(result.cpu(), torch.full((5,), right, dtype=torch.float64))


@everywhere
def test_samples_follow_the_softmax(machine):
    logits = torch.tensor([0.0, 1.0, 2.0, -1.0, 0.5, 0.0, -30.0, 1.5])
    a, b = machine.tensor(torch.ones(1024, 8)), machine.tensor(logits.diag())
    seed, temperature = machine.tensor(5, torch.int64), machine.tensor(torch.full((1024,), 2.0), torch.float32)
    counts = machine.kernel("sample")(a, b, seed, temperature).cpu().bincount(minlength=8)
    expected = 1024 * (logits / 2).softmax(0)
    assert ((counts - expected).abs() <= 4 * expected.sqrt()).all(), counts


@on_gpus
def test_calls_on_several_streams_and_in_a_graph_share_nothing(machine):
    kernel = machine.kernel("fp8_amax")
    calls = [machine.integers("fp8_amax", 700, 1096, 256, seed=seed) for seed in range(4)]
    for scale, given in enumerate(calls):
        given["a"] *= 2**scale
    wanted = [product(given["a"], given["b"]).abs().max().item() for given in calls]
    streams = [torch.cuda.Stream() for _ in calls]
    torch.cuda.synchronize()
    peaks = []
    for _ in range(50):
        for given, stream in zip(calls, streams, strict=True):
            with torch.cuda.stream(stream):
                peaks.append(kernel(**given)[1])
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        peaks += [kernel(**given)[1] for given in calls]
    graph.replay()
    assert [peak.item() for peak in peaks] == wanted * 51
