"""One module for each family of MMA instruction and pipeline. `blueprint.Family` says what each provides."""

from importlib import import_module
from importlib.util import find_spec
from typing import cast

from ...errors import Unsupported
from ...recipe.model import Recipe
from ...targets import Target
from ..blueprint import Family


def family_of(recipe: Recipe, target: Target) -> Family:
    module = f"{__name__}.{target.family}"
    if find_spec(module) is None:
        raise Unsupported(recipe.position("targets"), f"there is no kernel for {target}", "Choose another target.")
    return cast(Family, import_module(module))
