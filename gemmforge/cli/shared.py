"""What the verbs have in common: their arguments, and how they print."""

import functools
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from ..autodiff.sources import Source, recipes_for
from ..build.options import Options
from ..build.select import Targets, backend_named, target_named
from ..errors import RecipeError
from ..recipe.chain import Chain
from ..recipe.load import find_recipe_files, load_file
from ..recipe.model import Recipe
from ..targets import Backend

if TYPE_CHECKING:
    from ..build.builder import Outcome


@dataclass(frozen=True)
class Request:
    sources: list[Source]  # the recipes and chains that the call names
    recipes: list[Recipe]  # and all that those need
    targets: Targets
    backends: Sequence[Backend]
    options: Options
    json: bool

    @property
    def chains(self) -> list[Chain]:
        return [source for source in self.sources if isinstance(source, Chain)]

    @property
    def with_passes(self) -> list[Source]:
        """Those that are more than one kernel: chains, and recipes with `backward`."""
        return [source for source in self.sources if source.backward or isinstance(source, Chain)]

    def build(self, *, prune: bool = False) -> "Outcome":
        """Prints notes and failures on standard error."""
        from ..build.builder import build

        outcome = build(self.recipes, self.targets, self.backends, self.options, prune=prune)
        print_notes(outcome.notes)
        print_failures(outcome.failures)
        return outcome


def with_request(verb: Callable[..., None]) -> Callable[..., None]:
    """Gives a verb the common arguments, as a Request that comes before its own."""

    @click.argument("paths", nargs=-1, type=click.Path(path_type=Path), metavar="[RECIPE_OR_FOLDER]...")
    @click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="out", help="Default: ./out.")
    @click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="T",
        callback=_each(lambda word: "all" if word.lower() == "all" else target_named(word)),
        help="One of a recipe's targets, or `all`. Default: the local GPU, else sm_90a, else the recipe's first.",
    )
    @click.option(
        "--backend", "backends", multiple=True, metavar="B", callback=_each(backend_named), help="cutedsl or gluon."
    )
    @click.option("--jobs", "-j", type=click.IntRange(min=1), metavar="N", help="Default: one a core.")
    @click.option("--scheduler", metavar="ADDRESS", help="Run jobs on the Dask cluster at this address.")
    @click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")
    @functools.wraps(verb)
    def call(
        paths: tuple[Path, ...],
        out: Path,
        targets: Targets,
        backends: Sequence[Backend],
        jobs: int | None,
        scheduler: str | None,
        as_json: bool,
        **own: Any,
    ) -> None:
        options = Options(out.absolute(), jobs, scheduler, progress=True)
        # A verb that reports on a stored result has no use for recipes.
        sources = [] if own.get("stored") and not paths else _load(paths or _default_paths())
        verb(Request(sources, recipes_for(sources), targets, backends, options, as_json), **own)

    return call


def emit_json(content: dict[str, Any]) -> None:
    click.echo(json.dumps(content, indent=2))


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"note: {note}", err=True)


def print_failures(failures: Iterable[object]) -> None:
    for failure in failures:
        click.echo(f"failed: {failure}", err=True)


def refuse(errors: Iterable[RecipeError]) -> NoReturn:
    click.echo("\n".join(dict.fromkeys(map(str, errors))), err=True)
    sys.exit(2)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _each(parse: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, Sequence[str]], list[Any]]:
    def callback(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> list[Any]:
        try:
            return [parse(word.strip()) for value in values for word in value.split(",")]
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _default_paths() -> Sequence[Path]:
    if not Path("recipes").is_dir():
        raise click.UsageError("Name a recipe or a folder of them: there is no ./recipes. `gemmforge new` starts one.")
    return [Path("recipes")]


def _load(paths: Sequence[Path]) -> list[Source]:
    """Reports every bad file, not only the first."""
    sources: list[Source] = []
    errors = []
    for file in find_recipe_files(paths):
        try:
            sources += load_file(file)
        except RecipeError as error:
            errors.append(error)
    steps = [recipe for source in sources if isinstance(source, Chain) for recipe in source.recipes]
    by_name: dict[str, Source] = {}
    for source in (*sources, *steps):
        first = by_name.setdefault(source.name, source)
        if first is not source and not Path(first.position("").file).samefile(source.position("").file):
            problem = f'the name "{source.name}" is also that of {first.position("name")}'
            errors.append(RecipeError(source.position("name"), problem, "Give one of them another `name`."))
    if errors:
        refuse(errors)
    return sources
