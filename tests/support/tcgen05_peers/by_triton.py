"""A step for each tile, then a load of 64 columns by 8 warps. The layout of that load is printed after the PTX."""

import os
import tempfile

import triton
from triton.backends.compiler import GPUTarget
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia import blackwell

from tests.support.tcgen05_peers import TRITON_TILES

TYPES = {"bf16": gl.bfloat16, "f16": gl.float16, "e4m3": gl.float8e4nv, "e5m2": gl.float8e5, "i8": gl.int8}


@gluon.jit
def stage(DTYPE: gl.constexpr, ROWS: gl.constexpr, K_MAJOR: gl.constexpr):
    BITS: gl.constexpr = DTYPE.primitive_bitwidth
    if K_MAJOR:
        return gl.allocate_shared_memory(DTYPE, [ROWS, 1024 // BITS], gl.NVMMASharedLayout(128, BITS))
    else:
        layout: gl.constexpr = gl.NVMMASharedLayout(min(128, ROWS * BITS // 8), BITS)
        return gl.allocate_shared_memory(DTYPE, [1024 // BITS, ROWS], layout).permute([1, 0])


@gluon.jit
def kernel(out, A: gl.constexpr, B: gl.constexpr, SUMS: gl.constexpr, N: gl.constexpr, K_MAJOR: gl.constexpr):
    acc = blackwell.allocate_tensor_memory(SUMS, [128, N], blackwell.TensorMemoryLayout([128, N], col_stride=1))
    blackwell.tcgen05_mma(stage(A, 128, K_MAJOR & 1), stage(B, N, K_MAJOR & 2).permute([1, 0]), acc, use_acc=False)
    if N == 64:
        gl.store(out, gl.sum(gl.sum(acc.load(), 1), 0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        for tile in TRITON_TILES:
            sums, majors = gl.int32 if tile.a == "i8" else gl.float32, tile.k_major[0] + 2 * tile.k_major[1]
            constants = {"A": TYPES[tile.a], "B": TYPES[tile.b], "SUMS": sums, "N": tile.n, "K_MAJOR": majors}
            source = GluonASTSource(kernel, {"out": "*fp32", **dict.fromkeys(constants, "constexpr")}, constants)
            compiled = triton.compile(source, target=GPUTarget("cuda", 100, 32), options={"num_warps": 8})
            print(compiled.asm["ptx"], *(line for line in compiled.asm["ttgir"].split("\n") if "= #ttg.linear" in line))
