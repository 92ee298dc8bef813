import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..autodiff.derive import Compound, compound_of
from ..autodiff.sources import recipes_for
from ..bench.compare import compare
from ..bench.results import NOISE, BadResult, Result, load_result
from ..bench.timing import REGIMES, Method, Regime
from ..build import device
from ..build.store import Built
from ..epilogue.ir import Acc
from ..recipe.chain import Chain
from ..recipe.chain_sizes import Ties, sizes_of_steps
from ..recipe.model import Recipe, Size
from ..recipe.sizes import checked_size
from ..recipe.spellings import BrokenRule
from .measuring import POSITIVE, deadline_in, gpu_needed, measured, minutes_option, narrowed, only_option
from .shared import Request, counted, emit_json, print_failures, with_request

if TYPE_CHECKING:
    from ..bench.measure import BenchTask

_HOST_SIZE = Size(1, 256, 256)
_RESULT = click.Path(exists=True, dir_okay=False, path_type=Path)


def _sizes(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> list[Size]:
    sizes = []
    for value in values:
        words = value.lower().replace("x", ",").split(",")
        if len(words) not in (3, 4) or not all(word.strip().isdecimal() and 0 < float(word) < 2**31 for word in words):
            raise click.BadParameter(f'"{value}" is not M,N,K or M,N,K,E in positive whole numbers')
        m, n, k, e = map(int, [*words, "1"][:4])
        sizes.append(Size(m, n, k, e))
    return sizes


@click.command()
@with_request
@only_option
@click.option("--size", "sizes", multiple=True, metavar="M,N,K[,E]", callback=_sizes, help="In place of `shapes`.")
@click.option("--seconds", type=POSITIVE, default=0.5, metavar="S", help="Of timing, for each size. Default: 0.5.")
@minutes_option
@click.option("--regime", type=click.Choice(list(REGIMES)), default="steady", help="Default: steady.")
@click.option("--pytorch/--no-pytorch", default=True, help="Time eager PyTorch and torch.compile too. Default: yes.")
@click.option("--host", is_flag=True, help="Also time what a call costs the host.")
@click.option("--against", type=_RESULT, metavar="OLD.json", help="Fail if we have become slower than in this result.")
@click.option("--tolerance", type=POSITIVE, default=NOISE, metavar="X", help=f"For --against. Default: {NOISE}.")
@click.option("--from", "stored", type=_RESULT, metavar="NEW.json", help="Report on this result. Needs no GPU.")
def bench(
    request: Request, against: Path | None, tolerance: float, stored: Path | None, only: Sequence[str], **how: Any
) -> None:
    """Time verified kernels beside cuBLAS, eager PyTorch and torch.compile. Writes JSON and HTML to OUT/bench."""
    from ..bench.report import page
    from ..files import write_atomically

    folder = request.options.out / "bench"
    try:
        old = load_result(against) if against else None  # first, since it may be the file that this run writes
        if stored:
            result, whole = load_result(stored), True
        else:
            result, whole = _measure(narrowed(request, only), folder / "result.json", **how)
        write_atomically(folder / "report.html", page(result).encode())
        changes = compare(old, result, tolerance) if old else []
    except BadResult as error:
        raise click.UsageError(str(error)) from None

    regressions = [change for change in changes if change.regressed]
    if request.json:
        emit_json(result.to_json())
    else:
        from ..bench.text import summary

        click.echo(summary(result))
        click.echo(f"Report: {folder / 'report.html'}")
        if old:
            click.echo(f"{counted(len(regressions), 'regression')} in {counted(len(changes), 'figure')} compared.")
    print_failures(regressions)
    if regressions or not whole or any(row.failed for row in result.rows):
        sys.exit(1)


def _measure(
    request: Request, path: Path, seconds: float, minutes: float | None, regime: Regime, **what: Any
) -> tuple[Result, bool]:
    """The result, and whether all kernels were built."""
    # A chain is timed whole, and a derived recipe as a part of its function, unless it was asked for by name.
    whole = [compound_of(source) for source in request.with_passes]
    parts = {recipe.name for recipe in recipes_for(request.sources)} - {source.name for source in request.sources}
    recipes = [recipe for recipe in request.recipes if recipe.name not in parts]
    for recipe in recipes:
        for size in what["sizes"]:
            _checked(recipe, size)
    sizes = {compound: [_checked_for_chain(compound.chain, size) for size in what["sizes"]] for compound in whole}
    target = device.local_target()
    if target is None:
        raise click.ClickException(gpu_needed("bench", request))
    outcome = request.build()
    groups = [[built for built in outcome.kernels if built.recipe is recipe] for recipe in recipes]
    groups = [[built for built in group if built.plan.target == target] for group in groups]
    tasks = [task for group in groups if group for task in _tasks(group, request.options.out, **what)]
    local = [built for built in outcome.kernels if built.plan.target == target]
    for compound in whole:
        tasks += _chain_tasks(compound, local, sizes[compound] or compound.chain.first_product.shapes, what["pytorch"])
    if not tasks:
        raise click.ClickException("no kernel could be built" if outcome.failures else gpu_needed("bench", request))

    command = shlex.join(["gemmforge", *sys.argv[1:]])
    with measured(tasks, Method(seconds, regime), command, path, deadline_in(minutes), request.options.jobs) as run:
        return run.result, not outcome.failures


def _tasks(kernels: list[Built], out: Path, sizes: list[Size], pytorch: bool, host: bool) -> list["BenchTask"]:
    from ..bench.measure import BenchTask
    from ..verify import legal_size

    recipe = kernels[0].recipe
    results = list(recipe.program.results.values())
    is_bare = len(results) == 1 and isinstance(results[0], Acc) and recipe.outputs[0].dtype == recipe.a.dtype
    fused = pytorch and (not is_bare or recipe.terms > 1 or recipe.gather or recipe.scatters(recipe.outputs[0]))
    sizes = [_checked(recipe, size) for size in sizes] or list(recipe.shapes)
    tasks = [BenchTask(tuple(kernels), size, pytorch=fused, out=out) for size in sizes]
    return tasks + [BenchTask(tuple(kernels), legal_size(recipe, _HOST_SIZE), "Host cost", host=True)] * host


def _chain_tasks(compound: Compound, built: list[Built], sizes: Sequence[Size], pytorch: bool) -> list["BenchTask"]:
    from ..bench.training import ChainTask

    names = {recipe.name for recipe in compound.recipes}
    kernels = tuple(each for each in built if each.recipe.name in names)
    if {each.recipe.name for each in kernels} != names:
        return []
    heading = "Forward and backward" if compound.graph.backward else "Chains"
    return [ChainTask(kernels, size, heading, pytorch=pytorch, compound=compound) for size in sizes]


def _checked_for_chain(chain: Chain, size: Size) -> Size:
    size = _checked(chain.first_product.recipe, size)
    try:
        sizes_of_steps(chain, size, Ties(chain))
    except BrokenRule as broken:
        problem = f"{chain.name} cannot take that size: {broken.problem}. {broken.hint}"
        raise click.BadParameter(problem, param_hint="--size") from None
    return size


def _checked(recipe: Recipe, size: Size) -> Size:
    """N divides among the parts of `b` as it does in the recipe's first size."""
    if recipe.problem == "dense" and size.e > 1:
        raise click.BadParameter(f"{recipe.name} is dense, so its sizes have no E", param_hint="--size")
    try:
        return checked_size(recipe, size)
    except BrokenRule as broken:
        axis = str(broken.path[0])
        problem = f"{recipe.name} cannot take {axis.upper()} = {getattr(size, axis)}: {broken.problem}"
        raise click.BadParameter(problem, param_hint="--size") from None
