"""Streams, graphs, threads, views and PyTorch's compilers, with real kernels on a real driver."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gemmforge
from gemmforge.paths import RECIPES
from gemmforge.runtime.ops import register

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def linear():
    return gemmforge.load(RECIPES / "linear.yaml")


def integers(*shape):
    return torch.randint(-2, 3, shape, device="cuda").bfloat16()


def draw(m=200, n=264, k=136):
    return integers(m, k), integers(n, k), integers(n)


def exact(a, b, bias):
    return (a.double() @ b.double().T + bias.double()).bfloat16()


def test_new_addresses_for_a_known_shape(linear):
    calls = [draw() for _ in range(5)]
    results = [linear(*given) for given in calls]
    assert all(torch.equal(result, exact(*given)) for result, given in zip(results, calls, strict=True))


@pytest.mark.parametrize("size", [(0, 8, 8), (8, 0, 8), (5, 8, 0), (1, 9, 133), (2, 50257, 8), (129, 144, 1)])
def test_edge_sizes(linear, size):
    given = draw(*size)
    assert torch.equal(linear(*given), exact(*given))


@pytest.mark.parametrize("at", range(4))
def test_views_of_each_argument(linear, at):
    def cut_from_nan(x, offset, step):
        buffer = torch.full([2 * length + 8 for length in x.shape], torch.nan, dtype=x.dtype, device="cuda")
        return buffer[::step][..., offset:][tuple(map(slice, x.shape))].copy_(x)

    for awkward in (lambda x: cut_from_nan(x, 0, 2), lambda x: cut_from_nan(x, 1, 1), lambda x: x.t().contiguous().t()):
        tensors = [*draw(), integers(200, 264)]
        tensors[at] = awkward(tensors[at])
        assert torch.equal(linear(*tensors[:3], out=tensors[3]), exact(*tensors[:3]))


def test_rows_past_2_to_the_31_elements(linear):
    a, b, bias = draw(524289, 4096, 64)
    result = linear(a, b, bias)
    for rows in (slice(0, 130), slice(-130, None)):
        assert torch.equal(result[rows], exact(a[rows], b, bias))


@pytest.mark.parametrize("size", [(16, 256, 4096), (200, 264, 133)])
def test_a_first_call_under_capture_replays_fresh_results(size):
    linear, given, graph = gemmforge.load(RECIPES / "linear.yaml"), draw(*size), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = linear(*given)
    for _ in range(2):
        linear(*draw(*size))
        linear(*draw(2048, 2048, 512))
        for tensor, fresh in zip(given, draw(*size), strict=True):
            tensor.copy_(fresh)
        graph.replay()
        assert torch.equal(result, exact(*given))


def test_threads_on_their_own_streams(linear):
    calls = [[draw(16, 256, 4096) for _ in range(10)] for _ in range(8)]
    torch.cuda.synchronize()

    def work(own):
        first = linear(*own[0])  # the thread's first CUDA action
        with torch.cuda.stream(torch.cuda.Stream()):
            return [first, *(linear(*given) for given in own[1:])]

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(work, calls))
    torch.cuda.synchronize()
    for own, found in zip(calls, results, strict=True):
        assert all(torch.equal(result, exact(*given)) for result, given in zip(found, own, strict=True))


def test_inside_backward(linear):
    given, found = draw(), []
    x = torch.ones(1, device="cuda", requires_grad=True)
    x.register_hook(lambda _: found.append(linear(*given)))
    (x * 2).sum().backward()
    assert torch.equal(found[0], exact(*given))


def test_a_cpu_bias_is_refused(linear):
    a, b, bias = draw()
    linear(a, b, bias)
    with pytest.raises(ValueError, match="`bias` is on device cpu"):
        linear(a, b, bias.cpu())


def test_compile_and_opcheck(linear):
    compiled = torch.compile(lambda *given: linear(*given).relu(), fullgraph=True, dynamic=True)
    for given in (draw(), draw(77, 128, 64)):
        assert torch.equal(compiled(*given), exact(*given).relu())
    operator = getattr(torch.ops, register([linear.pinned()], "test_calls")).linear
    assert set(torch.library.opcheck(operator, draw()).values()) == {"SUCCESS"}
