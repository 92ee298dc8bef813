"""One of two processes that check DTensor and FSDP2 on the CPU: `python -m tests.support.ranks STORE RANK`."""

import datetime
import itertools
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from tests.support.gradients import catalogue_chain, differentiable, draw, on_oracles, written
from tests.support.inline import group, tensor
from tests.support.models import model_sources, padded_batch, tiny
from tests.support.oracle_device import wheel_on_oracles
from tests.support.training import trainer_on_oracles

WHOLE = Replicate()


def close(have, want):
    """Each rank rounds its own term of a sum, which may be as large as any element."""
    have = have.full_tensor() if isinstance(have, DTensor) else have
    torch.testing.assert_close(have.float(), want.float(), rtol=2**-7, atol=2**-8 * want.abs().max().item())


def check(mesh, function, arguments, placements):
    """Gives the result's placement. `placements` are of the first tensors; the rest are replicated."""
    tensors = [name for name, value in arguments.items() if torch.is_tensor(value)]
    spread = {}
    for name, placement in itertools.zip_longest(tensors, placements, fillvalue=WHOLE):
        whole = arguments[name].detach()
        each = (
            DTensor.from_local(whole / 2, mesh, [placement])
            if placement.is_partial()
            else distribute_tensor(whole, mesh, [placement])
        )
        spread[name] = each.requires_grad_(arguments[name].requires_grad)
    result, wanted = function(**arguments | spread), function(**arguments)
    close(result, wanted)
    trained, incoming = [name for name in tensors if arguments[name].requires_grad], torch.randn_like(wanted)
    found = torch.autograd.grad(result.full_tensor(), [spread[name] for name in trained], incoming)
    for have, want in zip(
        found, torch.autograd.grad(wanted, [arguments[name] for name in trained], incoming), strict=True
    ):
        close(have, want)
    return result.placements[0]


def check_recipes(mesh):
    bias, block = {"bias": tensor("bf16", "n")}, {"block": group("n", 16)}
    compound = differentiable("out = silu(acc + bias)", inputs=bias)
    function, arguments = on_oracles(compound), draw(compound, m=12, n=32, k=16)
    assert check(mesh, function, arguments, [Shard(0)]) == Shard(0)
    assert check(mesh, function, arguments, [WHOLE, Shard(0)]) == Shard(1)
    assert check(mesh, function, arguments, [Shard(0), Shard(0), Shard(0)]) == Shard(0)
    assert check(mesh, function, arguments, [Shard(1), Shard(1)]) == WHOLE  # the epilogue needs the whole sum
    assert check(mesh, function, arguments, [Partial()]) == WHOLE
    assert check(mesh, function, draw(compound, m=13, n=32, k=16), [Shard(0)]) == WHOLE
    leading = arguments | {"a": arguments["a"].detach().view(3, 4, 16).requires_grad_()}
    assert check(mesh, function, leading, [Shard(1)]) == Shard(1)
    assert check(mesh, function, leading, [WHOLE, Shard(0)]) == Shard(2)
    compiled = torch.compile(lambda **given: function(**given), fullgraph=True, backend="aot_eager")
    assert check(mesh, compiled, arguments, [Shard(0)]) == Shard(0)
    with pytest.raises(TypeError, match="`b` must be a DTensor"):
        function(**arguments | {"a": distribute_tensor(arguments["a"].detach(), mesh, [Shard(0)])})

    for epilogue, n, placement in [
        ("out = acc * rsqrt(mean(acc * acc, block))", 32, Shard(1)),
        ("out = acc * rsqrt(mean(acc * acc, block))", 48, WHOLE),  # a block would lie on both ranks
        ("out = acc * col(acc)", 32, WHOLE),
    ]:
        compound = differentiable(epilogue, groups=block)
        assert check(mesh, on_oracles(compound), draw(compound, m=12, n=n, k=16), [WHOLE, Shard(0)]) == placement
    compound = differentiable("out = where(uniform(7, acc) < 0.5, acc, 0)")
    assert check(mesh, on_oracles(compound), draw(compound, m=12), [Shard(0)]) == WHOLE


def check_chains(mesh):
    compound = catalogue_chain("prenorm_mlp")
    assert check(mesh, on_oracles(compound), draw(compound, m=12), [Shard(0)]) == Shard(0)
    plain = {"a": "bf16", "b": "bf16", "outputs": {"out": "bf16"}}
    files = {
        "gated": plain
        | {"b": {"dtype": "bf16", "parts": ["u", "v"]}, "epilogue": "g, h = parts(acc)\nout = silu(g) * h"},
        "down": plain,
        "mlp": {
            "arguments": ["x", "u", "v", "w"],
            "chain": "h = gated(x, u, v)\nout = down(h, w)",
            "results": ["out"],
            "backward": "save",
        },
    }
    compound = written(files, "mlp")
    assert check(mesh, on_oracles(compound), draw(compound, m=12), [WHOLE, Shard(0), Shard(0), Shard(1)]) == Partial()


def check_cross_entropy(mesh):
    with tempfile.TemporaryDirectory() as folder:
        function = trainer_on_oracles(Path(folder)).training.linear_cross_entropy
        floats = {name: torch.randn(rows, 16).bfloat16().requires_grad_() for name, rows in (("x", 12), ("weight", 24))}
        target = torch.randint(24, (12,)).index_fill(0, torch.arange(3), -100)
        for reduction, placement in (("mean", WHOLE), ("none", Shard(0))):
            arguments = floats | {"target": target, "reduction": reduction}
            assert check(mesh, function, arguments, [Shard(0), Shard(0), Shard(0)]) == placement


def check_fsdp(mesh):
    compound = catalogue_chain("prenorm_mlp")
    function, arguments = on_oracles(compound), draw(compound, m=12)
    x, *weights, eps = arguments.values()

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.ParameterList(each.detach().float() for each in weights)

        def forward(self, x):
            return function(x, *self.weights, eps)

    model = torch.nn.Sequential(Block(), Block())
    for module in (*model, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    model(x.detach().chunk(2)[mesh.get_local_rank()]).sum().backward()
    own = [[each.detach().requires_grad_() for each in weights] for _ in model]
    (function(function(x, *own[0], eps), *own[1], eps).sum() / 2).backward()
    for have, want in zip(model.parameters(), itertools.chain(*own), strict=True):
        close(have.grad, want.grad)


def check_fsdp_of_a_patched_model(mesh):
    with tempfile.TemporaryDirectory() as folder:
        kernels = wheel_on_oracles("modeller", model_sources(), Path(folder))
        whole, sharded, batch = *(kernels.models.patch(tiny("qwen3").train()) for _ in "ws"), padded_batch()
        sharded.float()
        for module in (*sharded.model.layers, sharded):
            fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
        for model in whole, sharded:
            model(**batch).loss.backward()
    for have, want in zip(sharded.parameters(), whole.parameters(), strict=True):
        close(have.grad, want.grad)
    with pytest.raises(ValueError, match="FSDP"):
        kernels.models.unpatch(sharded)


def main(store, rank):
    patience = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", patience, world_size=2, rank=int(rank))
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (2,))
    for each in (check_recipes, check_chains, check_cross_entropy, check_fsdp, check_fsdp_of_a_patched_model):
        each(mesh)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
