"""For each tile: a step of our rendered kernel, then the same step through CuTe's own layouts and MMA atom."""

import importlib.util
import tempfile
from dataclasses import replace
from pathlib import Path

import cutlass
from cutlass import cute
from cutlass.cute.nvgpu import OperandMajorMode, tcgen05
from cutlass.utils import blackwell_helpers

from gemmforge.backends.render import render
from gemmforge.plan.families import planner_of
from gemmforge.targets import TARGETS
from tests.support.inline import inline
from tests.support.tcgen05_peers import DEPTHS, TILES

TYPES = {
    "bf16": cutlass.BFloat16,
    "f16": cutlass.Float16,
    "e4m3": cutlass.Float8E4M3FN,
    "e5m2": cutlass.Float8E5M2,
    "i8": cutlass.Int8,
}
STAGE = 1
rendered = []


def load(tile, folder):
    recipe = inline(a=tile.a, b=tile.b, layout=tile.layout)
    target = TARGETS["sm_100a"]
    planner = planner_of(target, "cutedsl")
    shape = next(iter(planner.all_shapes(recipe, target)))
    path = folder / f"{tile}.py"
    path.write_text(render(recipe, planner.fit(recipe, replace(shape, tile_n=tile.n))).text)
    spec = importlib.util.spec_from_file_location("rendered", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def step_by_cute(tile, ours):
    """Only where the two operands' stages start is taken from our kernel."""
    a, b, accumulator = TYPES[tile.a], TYPES[tile.b], cutlass.Int32 if tile.a == "i8" else cutlass.Float32
    majors = [OperandMajorMode.K if k_major else OperandMajorMode.MN for k_major in tile.k_major]
    mma = blackwell_helpers.make_trivial_tiled_mma(a, b, *majors, accumulator, tcgen05.CtaGroup.ONE, (128, tile.n))

    def stages(make_layout, dtype, offset):
        layout = make_layout(mma, (128, tile.n, tile.k), dtype, ours.STAGES)
        start = cute.make_ptr(dtype, 1024 + offset, cutlass.AddressSpace.smem, assumed_align=1024)
        return cute.make_tensor(cute.recast_ptr(start, layout.inner, dtype=dtype), layout.outer)

    left = mma.make_fragment_A(stages(blackwell_helpers.make_smem_layout_a, a, 0))
    right = mma.make_fragment_B(stages(blackwell_helpers.make_smem_layout_b, b, ours.B_STAGES))
    acc = mma.make_fragment_C(mma.partition_shape_C((128, tile.n)))
    for depth in range(DEPTHS):
        mma.set(tcgen05.Field.ACCUMULATE, depth > 0)
        cute.gemm(mma, acc, left[None, None, depth, STAGE], right[None, None, depth, STAGE], acc)


def all_steps():
    for tile, ours in zip(TILES, rendered, strict=True):
        ours.multiply(cutlass.Int32(0), cutlass.Int32(STAGE), cutlass.Boolean(False))
        step_by_cute(tile, ours)


@cute.kernel
def kernel():
    all_steps()


@cute.jit
def host():
    kernel().launch(grid=(1, 1, 1), block=(32, 1, 1), smem=1024)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rendered += [load(tile, Path(folder)) for tile in TILES]
        print(cute.compile(host, options=f"--gpu-arch sm_100a --keep-ptx --dump-dir {folder}").__ptx__)
