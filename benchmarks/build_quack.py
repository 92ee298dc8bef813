"""Compile QuACK's kernels for the suite, so that a GPU host without CuTeDSL can time them. Needs no GPU.

    pip install --no-deps --target out/peers quack-kernels==0.6.5 apache-tvm-ffi einops 'nvidia-cuda-runtime==13.0.*'
    PYTHONPATH=out/peers python -m benchmarks.build_quack

QuACK's own API is called on CPU tensors, with `cute.compile` wrapped to export each function and record its arguments.
The GPU host needs `out/baselines/quack` and apache-tvm-ffi. The library holds NVIDIA's runtime: never ship it.
"""

import json
import os
import subprocess
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import torch

from gemmforge.bench.quack import FOLDER, FORMAT, extra_inputs
from gemmforge.recipe.model import Size

from .suite import load_suite

# Tile, ping-pong, and cluster: the part of QuACK's own search space that wins on an H100.
_WIDE = [(256, 128, False, 2, 1), (256, 128, False, 1, 2), (256, 160, False, 2, 1), (128, 256, False, 2, 1)]
_PINGPONG = [(128, 192, True, 2, 1), (128, 192, True, 1, 2), (128, 128, True, 1, 2)]
_OTHERS = [(128, 224, False, 1, 2), (128, 208, True, 2, 1), (128, 160, True, 2, 1), (192, 128, True, 1, 2)]
_WIDTH_STEPS = {"qk_norm": 128, "swiglu": 32}  # a tile holds whole heads, or whole runs of gates
_RESIDENT_CLUSTERS = {1: 132, 2: 66}  # on an H100 SXM


def _operations() -> dict[str, Callable[..., object]]:
    from quack.epilogue import library

    def activation(name: str, gated: bool) -> Any:
        return library.linear_act_mod(name, gated=gated, has_c=False, has_rowvec=not gated, has_colvec=False)

    sumsq = library.sq_reduce_mod(has_c=True, has_rowvec=False, has_aux=False)
    gelu, swiglu = activation("gelu_erf", gated=False), activation("swiglu", gated=True)
    return {
        "matmul": lambda t, **how: library.identity_epi(t.a, t.b.T, **how),
        "linear_gelu": lambda t, **how: gelu(t.a, t.b.T, mRowVecBroadcast=t.vector, **how),
        "swiglu": lambda t, **how: swiglu(t.a, t.b.T, store_d=False, **how),
        "residual_sumsq": lambda t, **how: sumsq(t.a, t.b.T, t.residual, **how),
        "qk_norm": lambda t, **how: library.qknorm_epi(t.a, t.b.T, qk=128, w=t.vector, **how),
        "lm_head": lambda t, **how: library.lse_target_epi(t.a, t.b.T, store_d=False, target=t.target, **how),
    }


class Recorder:
    """Stands in for `cute.compile`. An object that is already in the folder is not compiled again."""

    def __init__(self, objects: Path, compile_function: Callable[..., Any]) -> None:
        self.objects = objects
        self.compile_function = compile_function
        self.name = ""
        self.call: tuple[str, tuple[Any, ...]] = ("", ())
        self.names: set[str] = set()

    def __call__(self, *arguments: Any, **options: Any) -> Callable[..., None]:
        name = self.name
        while name in self.names:  # a size may need a variant of its own
            name += "_"
        self.names.add(name)
        path = self.objects / f"{name}.o"
        if not path.exists():
            aside = path.with_suffix(".part.o")
            compiled = self.compile_function(*arguments, **options)
            compiled.export_to_c(str(aside), name, export_only_tvm_ffi_symbols=True, host_cpu="x86-64")
            aside.replace(path)
        return lambda *values: setattr(self, "call", (name, values))


def _describe(value: Any, name: str, inputs: dict[int, str]) -> Any:
    """A recorded argument as JSON. A tensor is named after the input that it views, or else after its field."""
    if isinstance(value, torch.Tensor):
        name, dtype = inputs.get(value.data_ptr(), name), str(value.dtype).removeprefix("torch.")
        return {"name": name, "shape": value.shape, "stride": value.stride(), "dtype": dtype}
    if isinstance(value, tuple):
        fields = getattr(value, "_fields", [name] * len(value))
        return [_describe(item, field, inputs) for item, field in zip(value, fields, strict=True)]
    return getattr(value, "value", value)  # the DSL's own numbers


def _record(recorder: Recorder, operation: str, size: Size, config: Any) -> dict[str, Any]:
    shapes = {"a": (size.m, size.k), "b": (size.n, size.k), "residual": (size.m, size.n)}
    tensors = {name: torch.empty(shape, dtype=torch.bfloat16) for name, shape in shapes.items()}
    tensors |= {name: make() for name, make in extra_inputs(size, "cpu").items()}
    schedule = "_pingpong" * config.pingpong
    label = f"{config.tile_m}x{config.tile_n}{schedule}_c{config.cluster_m}x{config.cluster_n}"
    recorder.name = f"{operation}_{label}"
    _operations()[operation](SimpleNamespace(**tensors), config=config, tuned=False)
    function, values = recorder.call
    arguments = _describe(values, "D", {tensor.data_ptr(): name for name, tensor in tensors.items()})
    return {"operation": operation, "config": label, "function": function, "arguments": arguments}


def _link(objects: list[Path], library: Path) -> None:
    def find(distribution: str, name: str) -> str:
        return next(str(file.locate()) for file in metadata.files(distribution) or () if file.name == name)

    static = [find("nvidia-cutlass-dsl-libs-cu12", "libcuda_dialect_runtime_static.a")]
    static += [find("nvidia-cuda-runtime", "libcudart_static.a")]
    shared = [find("apache-tvm-ffi", "libtvm_ffi.so"), "-ldl", "-lrt", "-lpthread"]
    flags = ["-shared", "-s", "-Wl,--no-undefined,--exclude-libs,ALL,-z,noexecstack"]
    subprocess.run(["cc", *flags, "-o", library, *objects, *static, *shared], check=True)


@click.command(help=__doc__)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="out")
def main(out: Path) -> None:
    os.environ.update(QUACK_ARCH="90", CUTE_DSL_ARCH="sm_90a", QUACK_CACHE_ENABLED="0")
    import cutlass.cute
    import cutlass.utils

    device = SimpleNamespace(get_max_active_clusters=lambda cluster_size: _RESIDENT_CLUSTERS[cluster_size])
    cutlass.utils.HardwareInfo = lambda *_: device
    import quack
    from quack.gemm_config import GemmConfig

    objects = out / "baselines" / f"quack-{quack.__version__}-objects"
    objects.mkdir(parents=True, exist_ok=True)
    recorder = cutlass.cute.compile = Recorder(objects, cutlass.cute.compile)
    # QuACK caches on the id of a config, so all of them stay alive.
    configs = [
        GemmConfig(tile_m, tile_n, pingpong=pingpong, cluster_m=along_m, cluster_n=along_n, is_dynamic_persistent=False)
        for tile_m, tile_n, pingpong, along_m, along_n in _WIDE + _PINGPONG + _OTHERS
    ]
    calls = []
    for row in (row for one_set in load_suite() for row in one_set.rows if row.quack):
        for config in configs:
            if config.tile_n % _WIDTH_STEPS.get(row.quack, 1) == 0:
                call = _record(recorder, row.quack, row.size, config)
                calls.append({"recipe": row.recipe, "size": [row.size.m, row.size.n, row.size.k], **call})
                click.echo(f"{row.recipe} {calls[-1]['size']} {call['config']}")

    (out / FOLDER).mkdir(exist_ok=True)
    _link([objects / f"{name}.o" for name in sorted(recorder.names)], out / FOLDER / "libquack.so")
    (out / FOLDER / "calls.json").write_text(json.dumps({"format": FORMAT, "quack": quack.__version__, "calls": calls}))


if __name__ == "__main__":
    main()
