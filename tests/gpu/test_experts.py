"""Batched and ragged problems: any routing, however hostile, and tensors past 2^31 elements."""

import random
from math import nan

import pytest
import torch

from examples.moe_layer import Weights, assert_close, fused_layer, plain_layer
from gemmforge.oracle import reference_function
from gemmforge.verify import check_call, expect, poison
from gemmforge.verify.guards import Frame, is_poison
from tests.support.machines import assert_exact, everywhere, framed, on_gpus, product
from tests.support.prebuilt import recipes

RAGGED = ("moe_up", "moe_down", "moe_weight_grad")
LOWEST, HIGHEST = -(2**31), 2**31 - 1


def ragged_arguments(machine, name, length, experts, **options):
    size = (24, 32, length) if name == "moe_weight_grad" else (length, 32, 72)
    return machine.integers(name, *size, experts, **options)


def assert_right_among_poison(machine, name, arguments):
    """Every binary gives the right values, and writes just what the reference writes."""
    recipe = recipes()[name]
    reference = reference_function(recipe)
    frame = Frame(reference(**arguments).shape, torch.bfloat16)
    wanted = frame.buffer(machine.device)
    reference(**arguments, out=frame.cut(wanted))
    guarded = {key: framed(value) for key, value in arguments.items()}
    for kernel in machine.each_binary(name):
        buffer = frame.buffer(machine.device)
        verdict = check_call(recipe, arguments, kernel(**guarded, out=frame.cut(buffer)))
        assert verdict.ok, f"{kernel.binaries[0].label}: {verdict}"
        assert torch.equal(is_poison(buffer), is_poison(wanted)), kernel.binaries[0].label


@everywhere
@pytest.mark.parametrize("name", RAGGED)
@pytest.mark.parametrize("experts", [1, 33, 256, 300])
def test_many_experts_of_which_some_are_empty(machine, name, experts):
    if machine.name == "simulator" and name == "moe_weight_grad" and experts > 33:
        pytest.skip("a tile for each expert takes seconds to simulate")
    length = 70 if machine.name == "simulator" else 3000
    arguments = ragged_arguments(machine, name, length, experts)
    ends = sorted(random.Random(experts).choices([*range(0, length, 13), length], k=experts))
    arguments["offsets"] = machine.tensor(ends, torch.int32)
    assert_right_among_poison(machine, name, arguments)


@everywhere
@pytest.mark.parametrize("name", RAGGED)
@pytest.mark.parametrize(
    "ends",
    [[0, 0, 0], [90, 7, 140], [-5, LOWEST, 131], [3, HIGHEST, 9], [*[40] * 20, 100, *[50] * 48, 120]],
    ids=["no rows", "descending", "negative", "too large", "descending across lanes"],
)
def test_offsets_are_clamped(machine, name, ends):
    arguments = ragged_arguments(machine, name, 150, len(ends))
    arguments["offsets"] = machine.tensor(ends, torch.int32)
    assert_right_among_poison(machine, name, arguments)


@everywhere
@pytest.mark.parametrize(("name", "key"), [("moe_up", "gather"), ("moe_down", "scatter")])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_indices_out_of_range(machine, name, key, dtype):
    arguments = ragged_arguments(machine, name, 150, 2)
    strays = [-1, 150, LOWEST, HIGHEST] + [2**32, 2**32 + 1, 2**31, -(2**32), 2**63 - 1] * (dtype == torch.int64)
    arguments[key] = arguments[key].to(dtype)
    arguments[key][: 16 * len(strays) : 16] = torch.tensor(strays, dtype=dtype)
    assert_right_among_poison(machine, name, arguments)


@everywhere
@pytest.mark.parametrize("ends", [[5, 8, 11], [67, 200, 270], [64, 192, 256]])
def test_nan_beside_a_range_of_k_stays_out(machine, ends):
    a, b, _ = ragged_arguments(machine, "moe_weight_grad", ends[2] + 3, 3).values()
    own = slice(*ends[:2])
    for operand in (a, b):
        operand[: own.start] = operand[own.stop :] = nan
    for kernel in machine.each_binary("moe_weight_grad"):
        assert_exact(kernel(a, b, offsets=machine.tensor(ends, torch.int32))[1], product(a[own].T, b[own].T))


@everywhere
@pytest.mark.parametrize("name", ["bmm", *RAGGED])
@pytest.mark.parametrize("size", [(129, 144, 1), (35, 18, 133), (35, 16, 0), (1, 16, 72)], ids=str)
def test_sizes_that_are_no_multiple_of_anything(machine, name, size):
    assert_right_among_poison(machine, name, machine.integers(name, *size, 2))


@everywhere
@pytest.mark.parametrize("name", ["bmm", *RAGGED])
@pytest.mark.parametrize("size", [(0, 16, 8, 2), (8, 0, 8, 2)], ids=str)
def test_an_empty_problem_launches_nothing(machine, name, size, monkeypatch):
    kernel, arguments = machine.kernel(name).pinned(), machine.integers(name, *size)
    monkeypatch.setattr(kernel, "choose", lambda *_: pytest.fail("a binary was chosen"))
    out = kernel(**arguments)
    assert out.shape == reference_function(recipes()[name])(**arguments).shape and not out.numel()


@everywhere
@pytest.mark.parametrize("name", ["bmm", *RAGGED])
def test_a_view_for_each_argument(machine, name):
    kernel, plain = machine.kernel(name), machine.integers(name, 24, 32, 24, 2)
    expected = expect(recipes()[name], plain)
    for key, value in plain.items():
        for view in (value.repeat_interleave(2, 0)[::2], framed(value, aligned=False, dense=True)):
            verdict = expected.check(kernel(**plain | {key: view}))
            assert verdict.ok, f"{key} at strides {view.stride()}: {verdict}"


@everywhere
def test_one_matrix_expanded_over_a_batch(machine):
    a, b = machine.integers("bmm", 24, 32, 24, 3).values()
    assert_exact(machine.kernel("bmm")(a, b[:1].expand_as(b)), product(a, b[:1]))


@everywhere
def test_a_whole_layer_matches_a_plain_loop(machine):
    torch.manual_seed(0)
    tokens, sizes = (24, (6, 64, 32, 2)) if machine.name == "simulator" else (1024, (64, 1024, 384, 4))
    weights = Weights.random(*sizes, machine.device)
    x = machine.tensor(torch.randn(tokens, sizes[1]))
    result = fused_layer(x, weights, machine.kernel("moe_up"), machine.kernel("moe_down"))
    assert_close(result, plain_layer(x, weights))


@on_gpus
@pytest.mark.parametrize("tokens", [2, 700])
def test_a_graph_replays_with_new_routing(machine, tokens):
    torch.manual_seed(0)
    weights = Weights.random(32, 256, 128, 4, machine.device)
    x = machine.tensor(torch.randn(tokens, 256))
    kernels = machine.kernel("moe_up"), machine.kernel("moe_down")
    fused_layer(x, weights, *kernels)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fused_layer(x, weights, *kernels)
    for lopsided in (0, 0, 2):
        x.normal_().add_(lopsided * torch.randn_like(x[0]))
        poison(result)
        graph.replay()
        assert_close(result, plain_layer(x, weights))


def small_integers(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").random_(-2, 3)


def even_ends(length, experts):
    return (torch.arange(1, experts + 1, device="cuda") * length // experts).int()


@on_gpus
def test_batches_past_2_to_the_31(machine):
    a, b = small_integers(130, 4096, 64), small_integers(130, 4096, 64)
    for kernel in machine.each_binary("bmm"):
        out = kernel(a, b, out=poison(a.new_empty(130, 4096, 4096)))
        assert_exact(out[[0, -1]], product(a[[0, -1]], b[[0, -1]]))


@on_gpus
def test_scattered_rows_past_2_to_the_31(machine):
    m = 524289 + 4096
    a, b, weight = small_integers(m, 64), small_integers(3, 4096, 64), torch.ones(m, device="cuda")
    routing = {"offsets": even_ends(m, 3), "scatter": torch.arange(m, device="cuda").flip(0)}
    for kernel in machine.each_binary("moe_down"):
        out = kernel(a, b, weight, **routing, out=poison(a.new_empty(m, 4096)))
        assert_exact(out[-300:].flip(0), product(a[:300], b[0]))
        assert_exact(out[:300].flip(0), product(a[-300:], b[2]))


@on_gpus
def test_gathered_rows_and_weights_past_2_to_the_31(machine):
    a, b = small_integers(2**21 + 4096, 1024), small_integers(257, 8192, 1024)
    rows = len(a) - 1 - torch.arange(200, dtype=torch.int32, device="cuda") * 7
    offsets = torch.tensor([0] * 256 + [200], dtype=torch.int32, device="cuda")
    gate, up = product(a[rows], b[-1]).chunk(2, 1)
    for kernel in machine.each_binary("moe_up"):
        out = kernel(a, b, offsets=offsets, gather=rows)
        torch.testing.assert_close(out.double(), gate * gate.sigmoid() * up, rtol=2**-7, atol=1e-3)


@on_gpus
def test_ranges_of_k_past_2_to_the_31(machine):
    k = 2**20 + 1003
    a, b, offsets = small_integers(k, 2048), small_integers(k, 64), even_ends(k, 256)
    last = slice(int(offsets[-2]), k)
    for kernel in machine.each_binary("moe_weight_grad"):
        assert_exact(kernel(a, b, offsets=offsets)[-1], product(a[last].T, b[last].T))
