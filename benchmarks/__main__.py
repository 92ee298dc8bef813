"""Run the suite, and print each set against its limits. Exits 1 if one is missed.

Without a GPU it builds the kernels into OUT, for a GPU host that has no compiler.
"""

import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import click

from gemmforge.autodiff.sources import Source, recipes_for
from gemmforge.bench.measure import BenchTask
from gemmforge.bench.report import page
from gemmforge.bench.run import Bench
from gemmforge.bench.timing import REGIMES, Method, Regime
from gemmforge.build import device
from gemmforge.build.builder import build
from gemmforge.build.options import Options
from gemmforge.build.select import select
from gemmforge.build.store import Built
from gemmforge.cli.measuring import POSITIVE, deadline_in, measured, minutes_option
from gemmforge.cli.shared import print_failures, print_notes
from gemmforge.errors import RecipeError, suggest
from gemmforge.files import write_atomically
from gemmforge.paths import RECIPES
from gemmforge.recipe.load import find_recipe_files, load_file

from .handwritten import EPILOGUES
from .layer import LayerTask, recipes_of
from .limits import excess, judge, section
from .model_sizes import models
from .rivals import PEERS, other_recipe
from .suite import FOLDER, Set, Workload, load_suite
from .training import TrainingTask, sources_of

SuiteTask = tuple[Set, Workload, BenchTask]


@click.command(help=__doc__)
@click.option("--set", "names", multiple=True, metavar="NAME", help="Only these sets, in this order.")
@click.option("--all", "everything", is_flag=True, help="Also the sets that are marked `on_request`.")
@click.option("--seconds", type=POSITIVE, default=0.5, metavar="S", help="Of timing, for each row. Default: 0.5.")
@minutes_option
@click.option("--regime", type=click.Choice(list(REGIMES)), default="steady", help="Default: steady.")
@click.option("--repeat/--no-repeat", default=True, help="Take the median of three runs where a row misses a limit.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="out", help="Default: ./out.")
@click.option("--result", type=click.Path(dir_okay=False, path_type=Path), help="Default: OUT/bench/suite.json.")
@click.option("--build-only", is_flag=True, help="Only build the kernels, as on a build host.")
def main(
    names: Sequence[str],
    everything: bool,
    seconds: float,
    minutes: float | None,
    regime: Regime,
    repeat: bool,
    out: Path,
    result: Path | None,
    build_only: bool,
) -> None:
    sets, out = _chosen(names, everything), out.absolute()
    kernels = _build(sets, out)
    jobs = [(one, row, task) for one in sets for row in one.rows if (task := _task(one, row, kernels, out))]
    if build_only:
        sys.exit(not all(kernels.values()))
    if not jobs:
        raise click.ClickException("none of these sets' recipes could be built")
    if device.local_target() is None:
        raise click.ClickException(f"the suite needs a GPU. Its kernels are in {out}: copy that to a host with one.")

    path, command = result or out / "bench" / "suite.json", "python -m benchmarks " + shlex.join(sys.argv[1:])
    deadline = deadline_in(minutes)
    with measured([task for _, _, task in jobs], Method(seconds, regime), command.strip(), path, deadline) as run:
        if repeat:
            _repeat_misses(run, jobs, path, deadline)

    write_atomically(path.with_suffix(".html"), page(run.result).encode())
    rows = run.result.sets()
    click.echo("\n".join(section(one, rows.get(one.name, [])) for one in sets))
    holds = all(verdict.holds for one in sets for verdict in judge(one, rows.get(one.name, [])))
    sys.exit(not holds or any(row.failed for row in run.result.rows))


def _chosen(names: Sequence[str], everything: bool) -> list[Set]:
    suite = {one.name.lower(): one for one in load_suite()}
    for name in names:
        if name.lower() not in suite:
            raise click.BadParameter(f'there is no set "{name}". {suggest(name.lower(), suite)}', param_hint="--set")
    named = [suite[name] for name in dict.fromkeys(name.lower() for name in names)]
    return named or [one for one in suite.values() if everything or not one.on_request]


def _build(sets: Sequence[Set], out: Path) -> dict[str, list[Built]]:
    """By recipe. One that is missing or cannot be built has no kernels, and its rows will have no figure."""
    known = {recipe.name: recipe for recipe in recipes_for(_sources().values())}
    names, recipes = dict.fromkeys(name for one in sets for row in one.rows for name in _recipes(one, row)), []
    for name in names:
        try:
            select(known[name])
            recipes.append(known[name])
        except (KeyError, RecipeError) as error:
            print_failures([error if name in known else f"{name} is not in the catalogue"])
    outcome = build(recipes, options=Options(out, progress=True))
    print_notes(outcome.notes)
    print_failures(outcome.failures)
    if any(built.tuned for built in outcome.kernels if built.recipe.name == "untuned"):
        raise click.ClickException(f"the recipe `untuned` is in a table in {FOLDER / 'recipes/tuning'}: remove it")
    return {name: [built for built in outcome.kernels if built.recipe.name == name] for name in names}


@cache
def _sources() -> dict[str, Source]:
    return {each.name: each for file in find_recipe_files([RECIPES, FOLDER / "recipes"]) for each in load_file(file)}


def _recipes(one: Set, row: Workload) -> list[str]:
    if one.training:
        return [recipe.name for recipe in recipes_for(_sources()[name] for name in sources_of(row.recipe))]
    if one.layers:
        return list(dict.fromkeys(name for names in recipes_of(models()[row.recipe]).values() for name in names))
    return [row.recipe, *[one.beside] * bool(one.beside and one.beside not in PEERS)]


def _task(one: Set, row: Workload, built: dict[str, list[Built]], out: Path) -> BenchTask | None:
    names = _recipes(one, row)
    if not all(built[name] for name in names):
        return None
    kernels = tuple(each for name in names for each in built[name])
    if one.layers:
        return LayerTask(kernels, row.size, one.name, model=row.recipe)
    if one.training:
        sources = tuple(_sources()[name] for name in sources_of(row.recipe))
        return TrainingTask(kernels, row.size, one.name, pytorch=False, function=row.recipe, sources=sources)
    flags = (one.each_backend, one.pytorch, one.host, row.uneven)
    rivals = {one.beside: PEERS.get(one.beside) or partial(other_recipe, built[one.beside])} if one.beside else {}
    return BenchTask(tuple(built[row.recipe]), row.size, one.name, *flags, EPILOGUES.get(row.recipe), out, rivals)


def _repeat_misses(run: Bench, jobs: Sequence[SuiteTask], path: Path, deadline: float) -> None:
    """Comes after every row has run once, so that a deadline cuts repeats and not first runs."""
    rows = run.result.rows
    for index, (one, workload, task) in enumerate(jobs[: len(rows)]):
        if excess(one, workload, rows[index]) > 1 and time.monotonic() < deadline:
            runs = [rows[index], run.measure(task), run.measure(task)]
            runs.sort(key=lambda row: excess(one, workload, row))
            failed = [row for row in runs if row.failed]  # a kernel that is wrong once in three is wrong
            rows[index] = failed[0] if failed else replace(runs[1], runs=3)
            run.result.save(path)


if __name__ == "__main__":
    main()
