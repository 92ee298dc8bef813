"""From built kernels to the function that a wheel would hold."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    from ..autodiff.derive import Compound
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


def load_function(compound: "Compound", backend: str | None, out: str | os.PathLike[str]) -> Callable[..., Any]:
    backends, recipes = [backend_named(backend)] if backend else [], compound.recipes
    targets = [target for target in _local_targets() if any(target == each.target for each in recipes[0].wanted)]
    if not _local_targets():
        for recipe in compound.chain.recipes:  # a fault in one is the same on every host, so it comes first
            select(recipe, backends=backends)
        raise RuntimeError(
            f"gemmforge.load needs a GPU ({', '.join(TARGETS)}), and this host has {device.described()}. "
            "gemmforge.simulate and gemmforge.reference run on the CPU."
        )
    outcome = build(recipes, targets or _local_targets(), backends, Options(Path(out)))
    kernels = [[built for built in outcome.kernels if built.recipe is recipe] for recipe in recipes]
    if outcome.failures or not all(kernels):
        reasons = map(str, outcome.failures or outcome.notes)
        raise RuntimeError("\n".join([f"{compound.name} could not be built:", *reasons]))
    for remark in remarks_on(compound.chain.recipes):
        warnings.warn(remark, stacklevel=3)
    return linked(compound, [function_of(own) for own in kernels])


def linked(compound: "Compound", functions: Sequence["Function"]) -> Callable[..., Any]:
    """`functions` are those of its recipes."""
    from ..runtime.link import link

    # torch.compile's disk cache is keyed by an op's name, so the name must change when the recipe's maths does.
    namespace = f"gemmforge_{fingerprint(compound.recipes[0])[:12]}"
    return link(functions, [compound.graph], namespace)[compound.name]


def _local_targets() -> list[Target]:
    return list(dict.fromkeys(gpu.target for gpu in device.local_gpus() if gpu.target))
