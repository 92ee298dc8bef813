"""Ways of calling on which GEMM libraries are known to go wrong. tests/runtime has those that need a fake driver."""

import dataclasses
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gemmforge.runtime.function import Function
from gemmforge.verify import poison
from tests.support.machines import assert_exact, everywhere, framed, on_gpus, product
from tests.support.prebuilt import kernels_of


def linear(a, b, bias):
    return product(a, b) + bias.double()


def corner(x):
    return x.new_full([length + 72 for length in x.shape], torch.nan)[tuple(map(slice, x.shape))].copy_(x)


VIEWS = {
    "corner": corner,
    "every_other": lambda x: x.repeat_interleave(2, 0)[::2],
    "transposed": lambda x: x.t().contiguous().t(),
    "expanded": lambda x: x[:1].expand_as(x),
    "two_bytes_off": lambda x: framed(x, aligned=False, dense=True),
}


def splitting(machine, name):
    """The recipe as a wheel has it, and each binary that can split K, made to."""
    binaries = [kernel for kernel in machine.each_binary(name) if kernel.binaries[0].launch.most_splits > 1]
    return [machine.kernel(name), *(kernel.pinned(splits=4) for kernel in binaries)]


@pytest.fixture
def wheel(machine, tmp_path):
    """Builds a wheel of one recipe, and gives the folder that it is unpacked in."""
    import zipfile

    from gemmforge.package.wheel import write_wheel

    def unpack(name, recipe):
        with zipfile.ZipFile(write_wheel(name, "1.0", kernels_of(recipe, machine.name), tmp_path)) as archive:
            archive.extractall(tmp_path / "site")
        return tmp_path / "site"

    return unpack


@everywhere
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", ["linear", "addmm"])
def test_a_view_for_each_argument(machine, name, view):
    kernel, plain = machine.kernel(name), machine.integers(name, *(24 if machine.name == "simulator" else 128,) * 3)

    def wanted(a, b, bias=None, c=None, alpha=None, beta=None):
        return linear(a, b, bias) if c is None else alpha * product(a, b.T) + beta * c.double()

    for key in filter(lambda key: torch.is_tensor(plain[key]), plain):
        arguments = plain | {key: VIEWS[view](plain[key])}
        assert_exact(kernel(**arguments), wanted(**arguments))
    out = VIEWS[view](poison(kernel(**plain)))
    if view == "expanded":
        with pytest.raises(ValueError, match="out"):
            kernel(**plain, out=out)
    else:
        kernel(**plain, out=out)
        assert_exact(out, wanted(**plain))


@everywhere
def test_accumulation_in_place(machine):
    a, b, c = list(machine.integers("addmm", 136, 144, 72).values())[:3]
    once = (c + product(a, b.T)).bfloat16()
    for kernel in (*machine.each_binary("addmm"), *splitting(machine, "addmm")):
        total = c.clone()
        for _ in range(2):
            kernel(a, b, total, 1.0, 1.0, out=total)
        assert_exact(total, once + product(a, b.T))


@everywhere
def test_beta_of_zero_ignores_nan(machine):
    a, b, c = list(machine.integers("addmm", 8, 16, 8).values())[:3]
    assert_exact(machine.kernel("addmm")(a, b, poison(c), 2, 0), 2 * product(a, b.T))


@on_gpus
def test_a_side_stream(machine):
    kernel, (a, b, bias) = machine.kernel("linear"), machine.integers("linear", 300, 520, 264).values()
    late = torch.zeros_like(a)
    kernel(late, b, bias)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # a launch on any other stream would overtake the copy
        out = kernel(late.copy_(a), b, bias)
    torch.cuda.synchronize()
    assert_exact(out, linear(a, b, bias))


@on_gpus
def test_each_call_waits_for_the_one_before(machine):
    x, b, zeros = machine.operands(512, 1024, 1024)
    shift = torch.eye(1024, dtype=b.dtype, device=b.device).roll(1, 0)
    for kernel in machine.each_binary("linear"):
        now, then = x.clone(), torch.empty_like(x)
        for _ in range(40):
            now, then = kernel(now, shift, zeros, out=then), now
        assert_exact(now, x.double().roll(40, 1))


@on_gpus
def test_a_graph_gives_fresh_results_even_after_a_large_call(machine):
    large = machine.integers("linear", 2048, 2048, 1024)
    for kernel in splitting(machine, "linear"):
        static, graph = machine.integers("linear", 16, 264, 1024), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = kernel(**static)
        for seed in (1, 2):
            for key, value in machine.integers("linear", 16, 264, 1024, seed=seed).items():
                static[key].copy_(value)
            assert_exact(kernel(**large), linear(**large))
            poison(out)
            graph.replay()
            assert_exact(out, linear(**static))


@on_gpus
def test_a_graph_follows_new_routing(machine):
    kernel, static = machine.kernel("moe_down"), machine.integers("moe_down", 400, 136, 72, 4)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = kernel(**static)
    static["offsets"].copy_(machine.tensor([0, 0, 399, 400], torch.int32))
    graph.replay()
    a, b = static["a"], static["b"]
    wanted = torch.cat((product(a[:399], b[2]), product(a[399:], b[3]))) * static["router_weight"][:, None]
    assert_exact(out[static["scatter"].long()], wanted)


@on_gpus
def test_two_streams_at_once(machine):
    calls = [(torch.cuda.Stream(), machine.integers("linear", 16, 1024, 4096, seed=seed)) for seed in range(2)]
    for kernel in splitting(machine, "linear"):
        results = []
        torch.cuda.synchronize()
        for stream, _ in calls:
            with torch.cuda.stream(stream):
                torch.cuda._sleep(10_000_000)  # so that both queues are full when they start
        for stream, arguments in calls * 20:
            with torch.cuda.stream(stream):
                results.append(kernel(**arguments))
        torch.cuda.synchronize()
        for at, (_, arguments) in enumerate(calls):
            assert_exact(torch.stack(results[at::2]), linear(**arguments).expand(20, -1, -1))


@on_gpus
def test_eight_new_threads_at_once(machine):
    calls = [machine.integers("linear", 16, 520, 1024, seed=seed) for seed in range(8)]
    outs = torch.empty(8, 30, 16, 520, dtype=torch.bfloat16, device=machine.device)
    streams = [torch.cuda.Stream() for _ in calls]

    def work(kernel, arguments, outs, stream):
        kernel(**arguments, out=outs[0])  # this thread's first use of CUDA
        with torch.cuda.stream(stream):
            for out in outs[1:]:
                kernel(**arguments, out=out)

    for kernel in splitting(machine, "linear"):
        poison(outs)
        torch.cuda.synchronize()
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, [kernel] * 8, calls, outs, streams))
        torch.cuda.synchronize()
        for arguments, results in zip(calls, outs, strict=True):
            assert_exact(results, linear(**arguments).expand(30, -1, -1))


@everywhere
def test_inside_backward(machine):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.weight = weight
            return machine.kernel("linear")(x, weight, zeros)

        @staticmethod
        def backward(ctx, gradient):
            return machine.kernel("addmm")(gradient, ctx.weight, gradient, 1.0, 0.0), None

    x, weight, zeros = machine.operands(24, 72, 72)
    gradient = machine.operands(24, 72, 72, seed=1)[0]
    Product.apply(x.requires_grad_(), weight).backward(gradient)
    assert_exact(x.grad, product(gradient, weight.T))


@everywhere
def test_a_gradient_is_never_silently_missing(machine):
    kernel, (a, b, bias) = machine.kernel("linear"), machine.integers("linear", 8, 16, 8).values()
    kernel(a, b, bias)
    with pytest.raises(RuntimeError, match="no backward"):
        kernel(a, b, bias.clone().requires_grad_()).sum().backward()

    saved = kernel(a, b, bias)
    loss = (torch.ones_like(saved, requires_grad=True) * saved).sum()
    kernel(a, b, bias, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@on_gpus
def test_a_cpu_bias_is_refused_and_the_gpu_stays_usable(machine):
    kernel, (a, b, bias) = machine.kernel("linear"), machine.integers("linear", 8, 16, 8).values()
    with pytest.raises(ValueError, match="`bias` is on device cpu"):
        kernel(a, b, bias.cpu())
    assert_exact(kernel(a, b, bias), linear(a, b, bias))


@on_gpus
def test_a_gpu_that_is_not_current(machine):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs; tests/runtime/test_cuda.py tries it on a fake driver")
    arguments = {key: value.to("cuda:1") for key, value in machine.integers("linear", 8, 16, 8).items()}
    assert_exact(machine.kernel("linear")(**arguments), linear(**arguments))
    assert torch.cuda.current_device() == 0


@on_gpus
def test_another_architecture_is_named(machine):
    kernel = machine.kernel("linear")
    here = kernel.binaries[0].target
    other = "sm_100a" if here != "sm_100a" else "sm_90a"
    foreign = Function(kernel.signature, [dataclasses.replace(binary, target=other) for binary in kernel.binaries])
    with pytest.raises(RuntimeError, match=f"{here}.*{other}"):
        foreign(**machine.integers("linear", 8, 16, 8))


@on_gpus
def test_two_wheels_with_one_recipe_name(machine, wheel, monkeypatch):
    names = [f"plus_{machine.name}", f"minus_{machine.name}"]
    for name, recipe in zip(names, ("linear", "twin"), strict=True):
        monkeypatch.syspath_prepend(wheel(name, recipe))
    a, b, bias = machine.integers("linear", 40, 72, 72).values()
    for module, sign in zip([__import__(name) for name in names], (1, -1), strict=True):
        assert_exact(module.linear(a, b, bias), linear(a, b, sign * bias))
        assert_exact(getattr(torch.ops, module.__name__).linear(a, b, bias), linear(a, b, sign * bias))


@on_gpus
def test_compile_and_opcheck(machine, wheel, monkeypatch):
    name = f"compiled_{machine.name}"
    monkeypatch.syspath_prepend(wheel(name, "linear"))
    kernel = __import__(name).linear
    torch.compiler.reset()
    compiled = torch.compile(lambda a, b, bias: kernel(a, b, bias), fullgraph=True, dynamic=True)
    for m in (40, 300):
        arguments = machine.integers("linear", m, 136, 72)
        assert_exact(compiled(**arguments), linear(**arguments))
    torch.library.opcheck(getattr(torch.ops, name).linear.default, tuple(arguments.values()))


FORK = """
import os, torch, forked
forked.linear
if os.fork() == 0:
    x = torch.ones(16, 16, dtype=torch.bfloat16, device="cuda")
    print(forked.linear(x, x, x[0]).unique().tolist(), flush=True)
    os._exit(0)
os.wait()
"""


@on_gpus
def test_import_then_fork(machine, wheel):
    run = subprocess.run([sys.executable, "-c", FORK], cwd=wheel("forked", "linear"), capture_output=True, text=True)
    assert run.stdout.strip() == "[17.0]", run.stderr
