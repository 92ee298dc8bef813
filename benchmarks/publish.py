"""Render the suite's results into the tables of a docs page, and into the headline plot.

In the page, the tables stand between the lines `<!-- figures -->` and `<!-- end of figures -->`. Given several results
from one GPU model, each set comes from the last that holds it. A set that none holds keeps its table.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import click

from gemmforge.bench.report import plot, scatter
from gemmforge.bench.results import BadResult, Result, load_result
from gemmforge.bench.timing import REGIMES
from gemmforge.files import write_atomically

from .limits import section
from .suite import load_suite

_START, _END = "<!-- figures -->", "<!-- end of figures -->"
_MODEL_SIZES, _FUSED = "Model sizes", "Fused"
_FILE = click.Path(dir_okay=False, path_type=Path)


def figures(results: Sequence[Result], published: str = "") -> str:
    parts, last, kept = [], None, _sections(published)
    for one in load_suite():
        if result := _last_with(one.name, results):
            kept[one.name] = _provenance(result), section(one, result.sets()[one.name])
        if one.name in kept:
            provenance, table = kept[one.name]
            parts += [provenance] * (provenance != last) + [table]
            last = provenance
    return "\n".join(parts)


def _sections(published: str) -> dict[str, tuple[str, str]]:
    """By set: the provenance that last came before it, and its own text."""
    sections, provenance = {}, ""
    for part in re.split(r"^(?=### |Measured on )", published, flags=re.MULTILINE)[1:]:
        text = part.strip() + "\n"
        if text.startswith("### "):
            sections[text.splitlines()[0].removeprefix("### ")] = provenance, text
        else:
            provenance = text
    return sections


def headline(result: Result) -> str:
    """Of the model sizes, or else of the fused kernels."""
    sets, title = result.sets(), f"Time over bare cuBLAS on {result.machine['gpu']}"
    if rows := sets.get(_MODEL_SIZES):
        return scatter(rows, f"{title}, at {len(rows)} untuned sizes; lower is faster")
    return plot(sets[_FUSED], f"{title}; shorter is faster", ["ours", "quack", "compile", "eager"])


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=_FILE, metavar="RESULT.json...")
@click.option("--page", type=_FILE, help="Such as docs/performance.md. Default: print the tables.")
@click.option("--plot", "picture", type=_FILE, help="Such as docs/performance.svg.")
def main(paths: Sequence[Path], page: Path | None, picture: Path | None) -> None:
    try:
        results = [load_result(path) for path in paths]
    except BadResult as error:
        raise click.UsageError(str(error)) from None
    text, plotted = figures(results), _last_with(_MODEL_SIZES, results) or _last_with(_FUSED, results)
    if len({result.machine["gpu"] for result in results}) > 1:
        raise click.UsageError("the results are from different GPU models")
    if not text or (picture and not plotted):
        missing = f"{_MODEL_SIZES} or {_FUSED} set to plot" if text else "set of the suite"
        raise click.UsageError(f"the results hold no {missing}")

    if page:
        before, _, rest = (page.read_text(encoding="utf-8") if page.exists() else "").partition(_START)
        published, end, after = rest.partition(_END)
        if not end:
            raise click.UsageError(f"{page} needs the lines {_START} and {_END}")
        write_atomically(page, f"{before}{_START}\n\n{figures(results, published)}\n{_END}{after}".encode())
    else:
        click.echo(text)
    if picture and plotted:
        write_atomically(picture, headline(plotted).encode())


def _last_with(name: str, results: Sequence[Result]) -> Result | None:
    return next((result for result in reversed(results) if name in result.sets()), None)


def _provenance(result: Result) -> str:
    """Without the options that only choose the sets and name files."""
    machine, command = result.machine, re.sub(r" --(set|out|result) ('[^']*'|\S+)", "", result.command)
    regime = next(text for name, text in REGIMES.items() if name == result.regime)
    return (
        f"Measured on {result.date} on an {machine['gpu']} (torch {machine['torch']}, {machine['runtime']}) with "
        f"`{command}`.\nThe regime is {result.regime}: {regime}. Ratios are time over the baseline's.\n"
    )


if __name__ == "__main__":
    main()
