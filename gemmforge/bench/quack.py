"""QuACK as a baseline, from the library that `benchmarks/build_quack.py` compiles ahead. It needs only `tvm_ffi`.

QuACK's results have their own form (gate and up interleaved, partial sums by its tile), so they have their own check.
"""

import functools
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from ..paths import RECIPES
from ..recipe.model import Recipe, Size

FORMAT = 1
FOLDER = Path("baselines/quack")  # under the output folder

Tensors = Mapping[str, torch.Tensor]


def _linear_gelu(z: torch.Tensor, given: Tensors, got: Tensors) -> list[tuple[torch.Tensor, torch.Tensor]]:
    return [(got["D"], z + given["vector"]), (got["mAuxOut"], F.gelu(z + given["vector"]))]


def _swiglu(z: torch.Tensor, given: Tensors, got: Tensors) -> list[tuple[torch.Tensor, torch.Tensor]]:
    return [(got["mAuxOut"], F.silu(z[:, ::2]) * z[:, 1::2])]


def _residual_sumsq(z: torch.Tensor, given: Tensors, got: Tensors) -> list[tuple[torch.Tensor, torch.Tensor]]:
    y = z + given["residual"]
    return [(got["D"], y), (got["mColVecReduce"].sum(-1), y.square().sum(-1))]


def _qk_norm(z: torch.Tensor, given: Tensors, got: Tensors) -> list[tuple[torch.Tensor, torch.Tensor]]:
    return [(got["D"], F.rms_norm(z.unflatten(1, (-1, 128)), (128,), eps=1e-6).flatten(1) * given["vector"])]


def _lm_head(z: torch.Tensor, given: Tensors, got: Tensors) -> list[tuple[torch.Tensor, torch.Tensor]]:
    picked = z.gather(1, given["target"].long()[:, None])[:, 0]
    return [(got["lse"].logsumexp(-1), z.logsumexp(-1)), (got["target_logit"], picked)]


# By operation: pairs of what it gave and what is right, from the f32 product z.
CHECKS = {
    "matmul": lambda z, given, got: [(got["D"], z)],
    "linear_gelu": _linear_gelu,
    "swiglu": _swiglu,
    "residual_sumsq": _residual_sumsq,
    "qk_norm": _qk_norm,
    "lm_head": _lm_head,
}


def extra_inputs(size: Size, device: Any) -> dict[str, Callable[[], torch.Tensor]]:
    """Makers of the small inputs. `a`, `b` and `residual` are the other contenders' own, so they rotate."""
    return {
        "vector": lambda: torch.randn(size.n, device=device, dtype=torch.bfloat16),
        "target": lambda: torch.randint(size.n, (size.m,), device=device, dtype=torch.int32),
    }


@dataclass(frozen=True)
class QuackKernel:
    """One config of one operation at one size. Called with a recipe's arguments, it gives its outputs by name."""

    operation: str
    function: Callable[..., None]
    arguments: list[Any]  # as recorded: nested lists of numbers, None, and descriptions of tensors
    extras: Tensors

    def __call__(self, arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        given, outputs = self._given(arguments), {}

        def bind(value: Any) -> Any:
            if isinstance(value, list):
                return tuple(map(bind, value))
            if not isinstance(value, dict):
                return value
            if value["name"] in given:
                return given[value["name"]].as_strided(value["shape"], value["stride"])
            dtype, device = getattr(torch, value["dtype"]), given["a"].device
            outputs[value["name"]] = torch.empty_strided(value["shape"], value["stride"], dtype=dtype, device=device)
            return outputs[value["name"]]

        self.function(*bind(self.arguments))
        return outputs

    def check(self, arguments: Mapping[str, Any]) -> str:
        """What is wrong with its results on a sample of rows, or nothing."""
        given, got = self._given(arguments), self(arguments)
        count = len(given["a"])
        rows = torch.arange(count - 1, -1, -(count // 256 | 1), device=given["a"].device)
        given = {name: value if name in ("b", "vector") else value[rows] for name, value in given.items()}
        z = given["a"].float() @ given["b"].float().T
        for found, right in CHECKS[self.operation](z, given, {name: value[rows] for name, value in got.items()}):
            if not torch.allclose(found.float(), right, rtol=0.02, atol=0.02 * right.abs().mean().item()):
                return f"its results differ from PyTorch's, by up to {(found - right).abs().max().item():.3g}"
        return ""

    def _given(self, arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        a, b = arguments["a"], arguments["b"]
        inputs = [value for name, value in arguments.items() if name not in ("a", "b")]
        full = [value for value in inputs if getattr(value, "shape", ()) == (len(a), len(b))]
        return {"a": a, "b": b, **self.extras, **({"residual": full[0]} if full else {})}


def kernels(out: Path, recipe: Recipe, size: Size, device: Any) -> dict[str, QuackKernel]:
    """By config. There are none where nothing was built for this size, or for a recipe outside the catalogue."""
    manifest = out / FOLDER / "calls.json"
    if not manifest.exists() or not Path(recipe.position("").file).resolve().is_relative_to(RECIPES):
        return {}
    recorded = json.loads(manifest.read_text())
    if recorded["format"] != FORMAT:
        raise ValueError(f"{manifest} is from another version: run benchmarks/build_quack.py again")
    wanted = (recipe.name, [size.m, size.n, size.k])
    calls = [call for call in recorded["calls"] if (call["recipe"], call["size"]) == wanted]
    if not calls:
        return {}
    library = _load(out / FOLDER / "libquack.so")
    extras = {name: make() for name, make in extra_inputs(size, device).items()}
    return {
        call["config"]: QuackKernel(call["operation"], library[call["function"]], call["arguments"], extras)
        for call in calls
    }


@functools.cache
def _load(path: Path) -> Any:
    os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")  # or its import may compile an extension
    import tvm_ffi

    return tvm_ffi.load_module(str(path.resolve()))
