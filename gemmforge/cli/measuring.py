"""What `bench` and `tune` have in common."""

import dataclasses
import fnmatch
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from ..build import device
from ..errors import suggest
from .shared import Request

if TYPE_CHECKING:
    from ..bench.machine import Machine


class _Positive(click.ParamType):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = click.FLOAT.convert(value, param, ctx)
        if not 0 < number < math.inf:  # click's own range lets NaN through
            self.fail(f"{value} is not a positive number", param, ctx)
        return number


POSITIVE = _Positive()

only_option = click.option(
    "--only", multiple=True, metavar="NAME", help="Only the recipes with this name, which may hold `*`."
)
minutes_option = click.option(
    "--minutes", type=POSITIVE, metavar="T", help="Start no further size after this long on the GPU."
)


def machine_type() -> type["Machine"]:
    from ..bench.machine import Machine

    return Machine


def narrowed(request: Request, patterns: Sequence[str]) -> Request:
    names = [recipe.name for recipe in request.recipes]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            raise click.BadParameter(f'no recipe is named "{pattern}". {suggest(pattern, names)}', param_hint="--only")
    kept = {name for pattern in patterns or ["*"] for name in fnmatch.filter(names, pattern)}
    return dataclasses.replace(request, recipes=[recipe for recipe in request.recipes if recipe.name in kept])


def deadline_in(minutes: float | None) -> float:
    return time.monotonic() + 60 * (minutes or math.inf)


def gpu_needed(verb: str, request: Request) -> str:
    return (
        f"`{verb}` needs a GPU of the kernels' target, with its driver and a build of torch for it; "
        f"this host has {device.described()}.\nThe GPU host needs neither compiler: "
        f"copy the recipes and {request.options.out} there, and run the same command."
    )
