"""Fused GEMM kernels from YAML recipes.

`load`, `reference` and `simulate` each give a function with the signature that a recipe or chain has in a wheel.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .errors import RecipeError

__version__ = "0.1.0"  # pyproject.toml reads it from here
__all__ = ["RecipeError", "load", "reference", "simulate"]

# The imports are inside the functions because every command imports this module, and most need no torch.


def load(
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    backend: str | None = None,
    out: str | os.PathLike[str] = "out",
) -> Callable[..., Any]:
    """The recipe's kernel for the local GPU. What the folder `out` lacks is compiled into it first.

    `name` picks one recipe of a `matrix`. A bad recipe raises RecipeError; no GPU or a failed compile, RuntimeError.
    """
    from .autodiff.derive import compound_of
    from .build.function import load_function
    from .recipe.load import load_one

    return load_function(compound_of(load_one(path, name)), backend, out)


def reference(path: str | os.PathLike[str], *, name: str | None = None) -> Callable[..., Any]:
    """The recipe in float64, rounded to its declared dtypes. It takes tensors on any device, and has gradients."""
    from .oracle import reference_function
    from .oracle.chain import chain_reference
    from .recipe.chain import Chain
    from .recipe.load import load_one

    found = load_one(path, name)
    return chain_reference(found) if isinstance(found, Chain) else reference_function(found)


def simulate(path: str | os.PathLike[str], *, name: str | None = None, target: str | None = None) -> Callable[..., Any]:
    """Runs the recipe's rendered Gluon source on CPU tensors. `target` has the same default as `--target`."""
    from .autodiff.derive import compound_of
    from .build.select import select, target_named
    from .recipe.load import load_one

    compound = compound_of(load_one(path, name))
    targets = [target_named(target)] if target else []
    chosen = [next(iter(select(recipe, targets, ["gluon"]).served))[0] for recipe in compound.recipes]

    from .build.function import linked
    from .simulator import simulated_function

    return linked(compound, list(map(simulated_function, compound.recipes, chosen)))
