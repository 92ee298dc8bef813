"""One module for each family of MMA instruction and pipeline. `kernel_spec.Family` says what each provides."""

from importlib import import_module
from typing import cast

from ...targets import Target
from ..kernel_spec import Family


def family_of(target: Target) -> Family:
    return cast(Family, import_module(f"{__name__}.{target.family}"))
