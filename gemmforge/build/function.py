"""From built kernels to the function that a wheel would hold."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..recipe.model import Recipe
from ..recipe.serial import fingerprint
from ..recipe.signature import signature_of
from ..runtime.binary import Binary, Tuned
from ..targets import TARGETS, Target
from . import device
from .builder import build
from .options import Options
from .remarks import remarks_on
from .select import backend_named, select
from .store import Built

if TYPE_CHECKING:
    from ..runtime.function import Function


def binary_of(built: Built) -> Binary:
    plan, evidence = built.plan, built.evidence
    entries = zip(built.tuned, built.ranks, strict=True)
    tuned = tuple(Tuned(entry.gpu, **vars(box), rank=rank) for entry, rank in entries for box in entry.ranges)
    untried = not plan.target.run_on_hardware and evidence != "hardware"
    return Binary(
        built.launch, plan.target.name, plan.backend, built.image, tuned, evidence, plan.label, untried, built.driver
    )


def function_of(kernels: Sequence[Built]) -> "Function":
    """The kernels are those of one recipe."""
    from ..runtime.function import Function

    return Function(signature_of(kernels[0].recipe), [binary_of(built) for built in kernels])


def load_function(recipe: Recipe, backend: str | None, out: str | os.PathLike[str]) -> "Function":
    backends = [backend_named(backend)] if backend else []
    targets = [target for target in _local_targets() if any(target == each.target for each in recipe.wanted)]
    if not _local_targets():
        select(recipe, backends=backends)  # a fault in the recipe is the same on every host, so it comes first
        raise RuntimeError(
            f"gemmforge.load needs a GPU ({', '.join(TARGETS)}), and this host has {device.described()}. "
            "gemmforge.simulate and gemmforge.reference run on the CPU."
        )
    outcome = build([recipe], targets or _local_targets(), backends, Options(Path(out)))
    if outcome.failures:
        raise RuntimeError("\n".join([f"{recipe.name} could not be built:", *map(str, outcome.failures)]))
    for remark in remarks_on([recipe]):
        warnings.warn(remark, stacklevel=3)
    return with_operators(function_of(outcome.kernels), recipe)


def with_operators(function: "Function", recipe: Recipe) -> "Function":
    from ..runtime import ops

    # torch.compile's disk cache is keyed by an op's name, so the name must change when the recipe's maths does.
    ops.register([function], f"gemmforge_{fingerprint(recipe)[:12]}")
    return function


def _local_targets() -> list[Target]:
    return list(dict.fromkeys(gpu.target for gpu in device.local_gpus() if gpu.target))
