"""The report that `build` and `verify` end with."""

import sys
from collections import Counter
from collections.abc import Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Table

from ..build.results import EVIDENCE
from ..build.store import Built, Failed
from .shared import counted, emit_json


def report(kernels: Sequence[Built], failures: Sequence[Failed], notes: Sequence[str], json: bool) -> None:
    """Exits with 1 if anything failed."""
    if json:
        lists = {"kernels": [each.summary() for each in kernels], "failures": [each.summary() for each in failures]}
        emit_json({**lists, "notes": list(notes)})
    elif kernels:
        # A pipe has no width, and a name that is cut short cannot be searched for.
        Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 500).print(_table(kernels))
        fresh = sum(not built.cached for built in kernels)
        click.echo(f"{counted(len(kernels), 'kernel')}: {fresh} compiled now, {len(kernels) - fresh} from the cache")
    if failures:
        raise click.ClickException(f"{counted(len(failures), 'kernel')} failed")


def _table(kernels: Sequence[Built]) -> Table:
    rows: dict[tuple[str, str, str], list[Built]] = {}
    for built in kernels:
        rows.setdefault((built.recipe.name, built.plan.target.name, built.plan.backend), []).append(built)

    table = Table("recipe", "target", "backend", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("binaries", "tuned", "KiB"):
        table.add_column(heading, justify="right")
    table.add_column("evidence")
    for names, group in rows.items():
        levels = Counter(built.evidence for built in group)
        counts = ", ".join(f"{levels[level]} {level}" for level in reversed(EVIDENCE) if level in levels)
        tuned = sum(bool(built.tuned) for built in group)
        size = sum(built.binary.stat().st_size for built in group) // 1024
        table.add_row(*names, str(len(group)), str(tuned), str(size), counts if len(levels) > 1 else group[0].evidence)
    return table
