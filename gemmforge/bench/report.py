"""A result as one self-contained HTML page, and its plots as SVG."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

from ..paths import TEMPLATES
from .results import OURS, Result, Row, contenders_of, geomean
from .timing import REGIMES

# From Okabe and Ito's palette, which readers with colour blindness can tell apart.
_COLOURS = {"ours": "#0072b2", "cutedsl": "#56b4e9", "gluon": "#009e73", "compile": "#e69f00", "quack": "#cc79a7"}
_OTHER_COLOURS = ("#8c8c8c", "#d55e00", "#009e73")
_LONGEST_BAR = 2.0  # longer ones are cut, and keep their true label
_TICK = 0.25


@dataclass(frozen=True)
class Bar:
    colour: str
    ratio: float
    contender: str


def plot(rows: Sequence[Row], title: str, contenders: Sequence[str] | None = None) -> str:
    """Bars of each contender's time over the baseline's, from zero."""
    shown = [name for name in contenders or contenders_of(rows) if any(_bar_ratio(row, name) for row in rows)]
    others = [name for name in shown if name not in _COLOURS]
    colours = _COLOURS | {name: _OTHER_COLOURS[at % len(_OTHER_COLOURS)] for at, name in enumerate(others)}
    groups = [
        (row.label, [Bar(colours[name], ratio, name) for name in shown if (ratio := _bar_ratio(row, name))])
        for row in rows
    ]
    longest = max((bar.ratio for _, bars in groups for bar in bars), default=1.0)
    ticks = math.ceil(min(max(longest, 1.0), _LONGEST_BAR) / _TICK)
    return _template("plot.svg.j2").render(
        title=title,
        legend=[(name, colours[name]) for name in shown],
        groups=groups,
        ticks=[_TICK * step for step in range(ticks + 1)],
    )


def scatter(rows: Sequence[Row], title: str) -> str:
    """A point for our time over the baseline's at each size, by M."""
    points = [(math.log2(row.size.m), ratio, row.size_text) for row in rows if (ratio := row.ratio(OURS))]
    tenths = [10 * ratio for _, ratio, _ in points]
    return _template("scatter.svg.j2").render(
        title=title,
        points=points,
        colour=_COLOURS[OURS],
        doublings=math.ceil(max([1, *(power for power, _, _ in points)])),
        ticks=[tenth / 10 for tenth in range(math.floor(min([9, *tenths])), math.ceil(max([11, *tenths])) + 1)],
    )


def page(result: Result) -> str:
    sections = []
    for name, rows in result.sets().items():
        contenders = contenders_of(rows)
        title = f"{'Host cost of a call' if rows[0].host else 'Time'} over {rows[0].baseline}; shorter is faster"
        sections.append(
            {
                "name": name or "Recipes",
                "rows": rows,
                "contenders": contenders,
                "geomeans": {each: geomean(row.ratio(each) for row in rows) for each in contenders},
                "plot": plot(rows, title),
            }
        )
    regime = next((text for name, text in REGIMES.items() if name == result.regime), "")
    return _template("report.html.j2").render(result=result, regime=regime, sections=sections)


def _bar_ratio(row: Row, contender: str) -> float | None:
    return None if contender == row.baseline else row.ratio(contender)


@functools.cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES / "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(name)
