"""What the commands that time kernels have in common."""

import contextlib
import dataclasses
import fnmatch
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..autodiff.sources import recipes_for, with_steps
from ..bench.timing import Method
from ..build import device
from ..errors import suggest
from .shared import Request, counted, print_notes

if TYPE_CHECKING:
    from ..bench.machine import Machine
    from ..bench.measure import BenchTask
    from ..bench.run import Bench


class _Positive(click.ParamType):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = click.FLOAT.convert(value, param, ctx)
        if not 0 < number < math.inf:  # click's own range lets NaN through
            self.fail(f"{value} is not a positive number", param, ctx)
        return number


POSITIVE = _Positive()

only_option = click.option(
    "--only", multiple=True, metavar="NAME", help="Only the recipes and chains with this name, which may hold `*`."
)
minutes_option = click.option(
    "--minutes", type=POSITIVE, metavar="T", help="Start no further size after this long on the GPU."
)


def machine_type() -> type["Machine"]:
    from ..bench.machine import Machine

    return Machine


def narrowed(request: Request, patterns: Sequence[str]) -> Request:
    """What is kept brings all that it needs. Only a pattern with a double underscore picks derived recipes."""
    if not patterns:
        return request
    written = with_steps(request.sources)
    derived = [recipe for recipe in request.recipes if recipe.derived_from]
    kept = set()
    for pattern in patterns:
        names = [each.name for each in (*written, *derived * ("__" in pattern))]
        if not (matches := fnmatch.filter(names, pattern)):
            raise click.BadParameter(f'no recipe is named "{pattern}". {suggest(pattern, names)}', param_hint="--only")
        kept.update(matches)
    sources = [each for each in written if each.name in kept]
    kept.update(recipe.name for recipe in recipes_for(sources))
    return dataclasses.replace(
        request, sources=sources, recipes=[each for each in request.recipes if each.name in kept]
    )


def deadline_in(minutes: float | None) -> float:
    return time.monotonic() + 60 * (minutes or math.inf)


@contextlib.contextmanager
def measured(
    tasks: Sequence["BenchTask"], method: Method, command: str, path: Path, deadline: float, jobs: int | None = None
) -> Iterator["Bench"]:
    """Times the tasks and prints each row. The bench that it gives is still open, for timing more."""
    from ..bench.run import Bench
    from ..bench.text import line
    from ..verify.worker import Lost

    try:
        with Bench(method, command, machine_type()) as run:
            for done, row in enumerate(run.measure_all(tasks, path, deadline, jobs), 1):
                click.echo(f"[{done}/{len(tasks)}] {line(row)}", err=True)
            if left := len(tasks) - len(run.result.rows):
                print_notes([f"--minutes ran out with {counted(left, 'size')} left"])
            yield run
    except Lost as lost:
        raise click.ClickException(f"the GPU cannot be used: {lost.reason}") from None


def gpu_needed(verb: str, request: Request) -> str:
    return (
        f"`{verb}` needs a GPU of the kernels' target, with its driver and a build of torch for it; "
        f"this host has {device.described()}.\nThe GPU host needs neither compiler: "
        f"copy the recipes and {request.options.out} there, and run the same command."
    )
