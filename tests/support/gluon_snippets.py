"""Runs small Gluon kernels, written as text, in the simulator."""

import textwrap

import torch

from gemmforge.simulator.global_memory import MemoryRegion
from gemmforge.simulator.program import GluonModule, TensorMap

_HEADER = """
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import cdna3, cdna4, gfx1250
from triton.experimental.gluon.language.amd.gfx1250 import tdm
from triton.experimental.gluon.language.extra import libdevice
from triton.experimental.gluon.language.nvidia import ampere, blackwell, hopper
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma

NUM_WARPS = 4
L = gl.constexpr(gl.AutoLayout())
"""
_TYPES = {
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "fp8e4nv",
    torch.float8_e5m2: "fp8e5",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int32: "i32",
    torch.int64: "i64",
}


def run_module(text, programs=1, **arguments):
    """An argument is an integer, a tensor, or (tensor, block shape) for a tensor map. Only `out` is writable."""
    signature, values, regions = {}, [], []
    for name, argument in arguments.items():
        if isinstance(argument, int):
            signature[name] = "i32"
            values.append(argument)
            continue
        tensor, block = argument if isinstance(argument, tuple) else (argument, None)
        element, size = _TYPES[tensor.dtype], tensor.element_size()
        signature[name] = f"tensordesc<{element}{block},NVMMASharedLayout()>" if block else f"*{element}"
        values.append(TensorMap(tensor.data_ptr(), tensor.shape, tensor.stride()) if block else tensor.data_ptr())
        outer = tuple((count, stride * size) for count, stride in zip(tensor.shape[:-1], tensor.stride(), strict=False))
        regions.append(MemoryRegion(name, tensor.data_ptr(), tensor.shape[-1] * size, outer, name == "out"))
    GluonModule(f"{_HEADER}SIGNATURE = {signature!r}\n{textwrap.dedent(text)}").run(values, regions, programs)


def run_body(body, helpers="", **arguments):
    indented = textwrap.indent(textwrap.dedent(body), "    ")
    run_module(f"{textwrap.dedent(helpers)}\n@gluon.jit\ndef kernel({', '.join(arguments)}):\n{indented}", **arguments)


def evaluate(expression, dtype=torch.float32, helpers="", **vectors):
    """An expression of vectors whose length is one power of two. A scalar result is repeated."""
    length = len(next(iter(vectors.values()))) if vectors else 1
    out = torch.zeros(length).to(dtype)
    loads = [f"{name} = gl.load({name} + i)" for name in vectors]
    body = "\n".join([f"i = gl.arange(0, {length}, L)", *loads, f"gl.store(out + i, {expression})"])
    run_body(body, helpers, out=out, **vectors)
    return out
