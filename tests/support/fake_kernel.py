"""One function for the runtime's tests, `alpha * a @ b.T + bias + c`, whose kernel reads only its argument bytes."""

from dataclasses import replace

import torch

from gemmforge.runtime.binary import Binary
from gemmforge.runtime.function import Function
from gemmforge.runtime.launch import Launch, Parameter, View
from gemmforge.runtime.shapes import Argument, Dim
from gemmforge.runtime.signature import Signature
from tests.support.fake_driver import mapped, tensor_at

M, N, K = Dim("m"), Dim("n"), Dim("k")
BF16, F32 = torch.bfloat16, torch.float32

SIGNATURE = Signature(
    name="affine",
    doc="A scaled product, with a bias and an addend.",
    problem="dense",
    arguments=(
        Argument("a", ("bfloat16",), (M, K)),
        Argument("b", ("bfloat16",), (N, K)),
        Argument("bias", ("float32",), (N,)),
        Argument("c", ("float32",), (M, N)),
        Argument("alpha"),
    ),
    outputs=(Argument("out", ("float32",), (M, N), in_place=("c",)),),
    leading=True,
)

LAUNCH = Launch(
    views=(*(View(name, name, False, 16) for name in ("a", "b", "bias", "c")), View("result", "out", True, 16)),
    parameters=(
        Parameter("a", "tensor_map", "tensor_map", "a", box=(128, 64), swizzle=128),
        Parameter("b", "tensor_map", "tensor_map", "b", box=(256, 32), swizzle=64, l2_promotion=256),
        Parameter("result", "tensor_map", "tensor_map", "result", box=(64, 32)),
        Parameter("bias", "pointer", "pointer", "bias"),
        Parameter("c", "pointer", "pointer", "c"),
        Parameter("c_rows", "extent", "i32", "c", dim=0),
        Parameter("c_stride", "stride", "i64", "c", dim=0),
        Parameter("c_item", "item_bytes", "i32", "c"),
        Parameter("alpha", "number", "f32", "alpha"),
        *(Parameter(axis, "size", "i32", axis) for axis in "mnk"),
        Parameter("scratch.0", "null", "pointer"),
    ),
    tile=(128, 256, 64),
    entry="affine",
    threads=384,
    shared_bytes=200_000,
)


def kernel(values):
    m, n, k = (values[axis] for axis in "mnk")
    assert values["bias"] % 16 == values["c"] % 16 == values["c_stride"] % 4 == 0
    product = mapped(values["a"], BF16).float() @ mapped(values["b"], BF16).float().T if k else torch.zeros(m, n)
    bias = tensor_at(values["bias"], F32, (n,), (1,))
    c = tensor_at(values["c"], F32, (m, n), (values["c_stride"], 1))
    mapped(values["result"], F32).copy_(values["alpha"] * product + bias + c)


def affine(gpu, signature=SIGNATURE, run=kernel, **changes):
    launch = replace(LAUNCH, **changes)
    gpu.add(launch, run)
    return Function(signature, [Binary(launch, "sm_90a", "gluon", b"image", label="affine 128x256")], gpu.open)


def arguments(m=6, n=8, k=16, seed=0):
    """Small integers, so that results are exact."""
    generator = torch.Generator().manual_seed(seed)
    shapes = {"a": ((m, k), BF16), "b": ((n, k), BF16), "bias": ((n,), F32), "c": ((m, n), F32)}
    values = {
        name: torch.randint(-3, 4, shape, generator=generator).to(dtype) for name, (shape, dtype) in shapes.items()
    }
    return values | {"alpha": 2.0}


def expected(a, b, bias, c, alpha):
    return alpha * (a.float() @ b.float().T) + bias + c
