"""A result as plain text, which reads the same in a terminal, a log and Markdown."""

from collections.abc import Sequence

from .results import Result, Row, contenders_of, geomean


def line(row: Row) -> str:
    """One row, with the first line of each failure."""
    parts = [f"{name} {_cell(row, name)}" + " µs" * (name == row.baseline) for name in row.figures]
    failures = [f"\n    {name} failed: {reason.splitlines()[0]}" for name, reason in row.failures.items()]
    return f"{row.label}: {', '.join(parts) or 'no figure'}" + "".join(failures)


def table(rows: Sequence[Row], plans: bool = False) -> str:
    """The baseline in microseconds, and each other contender's time over it."""
    baseline = rows[0].baseline
    names = [name for name in contenders_of(rows) if name != baseline]
    lines = [["Recipe", "M x N x K", f"{baseline}, µs", *names, "Noise", *["Plan"] * plans]]
    for row in rows:
        noise = "" if row.noise is None else f"{row.noise:.1%}"
        plan = [row.figures["ours"].what if "ours" in row.figures else ""] * plans
        recipe = f"`{row.recipe}`" + " (fast_math)" * row.fast_math
        lines.append([recipe, row.size_text, *(_cell(row, name) for name in (baseline, *names)), noise, *plan])
    if len(rows) > 1:
        means = [geomean(row.ratio(name) for row in rows) for name in names]
        lines.append(["Geomean", "", "", *(f"{mean:.3f}" if mean else "" for mean in means), "", *[""] * plans])
    return "\n\n".join([markdown(lines), *[_peaks(rows, names)] * any(map(_has_peak, rows))])


def _has_peak(row: Row) -> bool:
    return any(figure.peak_bytes for figure in row.figures.values())


def _peaks(rows: Sequence[Row], names: Sequence[str]) -> str:
    lines = [["Peak memory, MiB", "M x N x K", *names]]
    for row in rows:
        peaks = [f"{row.figures[name].peak_bytes / 2**20:.0f}" if name in row.figures else "" for name in names]
        lines.append([f"`{row.recipe}`", row.size_text, *peaks])
    return markdown(lines)


def summary(result: Result) -> str:
    heading = f"{result.machine['gpu']}, {result.regime} regime. Ratios are time over the baseline's."
    return "\n\n".join([heading, *(table(rows, plans=True) for rows in result.sets().values())]) + "\n"


def markdown(lines: Sequence[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", "\\|").replace("<", "&lt;") for cell in each] for each in lines]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, each, widths)) + " |" for each in cells)


def _cell(row: Row, name: str) -> str:
    if name not in row.figures:
        return "failed" if name in row.failures else ""
    if name == row.baseline:
        return f"{row.figures[name].microseconds:.1f}"
    ratio = row.ratio(name)
    return f"{ratio:.3f}" if ratio else f"{row.figures[name].microseconds:.1f} µs"
