"""Checks a result's rows against the suite's limits. A figure that is missing never passes."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

from gemmforge.bench.results import BARE, OURS, Row, geomean
from gemmforge.bench.text import markdown, table
from gemmforge.targets import BACKENDS

from .suite import Limit, Set, Workload

_RANGE_ENDS = (16, 128, 1024, 16384)


@dataclass(frozen=True)
class LimitVerdict:
    rule: str
    reached: str
    holds: bool


def row_of(workload: Workload, rows: Sequence[Row]) -> Row | None:
    wanted = (workload.recipe, workload.size, workload.uneven)
    return next((row for row in rows if (row.recipe, row.size, row.uneven) == wanted), None)


def excess(one_set: Set, workload: Workload, row: Row) -> float:
    """The row's worst ratio over its bound. Above 1, it misses a limit."""
    covering = [limit for limit in one_set.limits if _covers(limit, workload)]
    bounded = [(_ratio(row, limit.of, limit), _bound(limit, workload)) for limit in covering]
    return max((ratio / bound for ratio, bound in bounded if ratio and bound), default=0.0)


def judge(one_set: Set, rows: Sequence[Row]) -> list[LimitVerdict]:
    return [verdict for limit in one_set.limits for verdict in _judge(one_set, limit, rows)]


def section(one_set: Set, rows: Sequence[Row]) -> str:
    """The set's figures, and then its limits, as Markdown."""
    lines = [[each.rule, each.reached, "holds" if each.holds else "MISSED"] for each in judge(one_set, rows)]
    tables = [_by_range(rows, one_set.limits[0].over) if one_set.drawn else table(rows)] if rows else []
    return "\n\n".join([f"### {one_set.name}", *tables, markdown([["Limit", "Reached", "Verdict"], *lines])]) + "\n"


def _by_range(rows: Sequence[Row], baseline: str) -> str:
    """By recipe and number of tokens, which is K in a weight's gradient."""
    groups: dict[tuple[str, int], list[tuple[float, Row]]] = {}
    for row in rows:
        if ratio := row.ratio(OURS, baseline):
            tokens = row.size.k if "_tn_" in row.recipe else row.size.m
            groups.setdefault((row.recipe, bisect_left(_RANGE_ENDS, tokens)), []).append((ratio, row))
    lines = [["Recipe", "Tokens", "Sizes", f"ours / {baseline}, geomean", "Worst", "At M x N x K"]]
    for (recipe, place), pairs in sorted(groups.items()):
        worst, row = max(pairs, key=lambda pair: pair[0])
        tokens = f"{(0, *_RANGE_ENDS)[place] + 1} to {_RANGE_ENDS[place]}"
        mean = geomean(ratio for ratio, _ in pairs)
        lines.append([f"`{recipe}`", tokens, str(len(pairs)), f"{mean:.3f}", f"{worst:.3f}", row.size_text])
    return markdown(lines)


def _ratio(row: Row, contender: str, limit: Limit) -> float | None:
    if not limit.memory:
        return row.ratio(contender, limit.over)
    top, bottom = (row.figures[name].peak_bytes if name in row.figures else 0 for name in (contender, limit.over))
    return top / bottom if top and bottom else None


def _covers(limit: Limit, workload: Workload) -> bool:
    in_range = limit.least_m <= workload.size.m <= limit.most_m and limit.k in (None, workload.size.k)
    return in_range and (bool(workload.quack) or limit.over != "quack")


def _bound(limit: Limit, workload: Workload) -> float | None:
    return (workload.at_most or limit.each) if limit.each and (limit.of, limit.over) == (OURS, BARE) else limit.each


def _judge(one_set: Set, limit: Limit, rows: Sequence[Row]) -> list[LimitVerdict]:
    workloads = [workload for workload in one_set.rows if _covers(limit, workload)]
    found = [row_of(workload, rows) for workload in workloads]

    def ratios_of(contender: str) -> list[float | None]:
        return [_ratio(row, contender, limit) if row else None for row in found]

    of = name = limit.of
    if of == "best backend":
        of = min(BACKENDS, key=lambda each: (ratios_of(each).count(None), geomean(ratios_of(each)) or 0))
        name = f"{name} ({of})"
    name = f"{name} / {limit.over}" + f", from M = {limit.least_m}" * bool(limit.least_m)
    name += f", up to M = {limit.most_m}" * isfinite(limit.most_m)
    name += f", at K = {limit.k}" * bool(limit.k) + ", peak memory" * limit.memory
    ratios = ratios_of(of)
    missing = ratios.count(None)
    gaps = [f"no figure at {missing} of {len(ratios)} sizes"] * bool(missing)

    verdicts = []
    bounds = [_bound(limit, workload) for workload in workloads]
    for bound in sorted(set(filter(None, bounds))):
        own = [ratio for ratio, each in zip(ratios, bounds, strict=True) if each == bound]
        known = [ratio for ratio in own if ratio]
        over, absent = sum(ratio > bound for ratio in known), len(own) - len(known)
        facts = [f"worst {max(known):.3f}"] if known else []
        facts += [f"over at {over} of {len(own)} sizes"] * bool(over)
        facts += [f"no figure at {absent} of {len(own)} sizes"] * bool(absent)
        rule = f"{name}: each at most {bound:.2f}"
        if bound != limit.each:
            rule += f", for {_named([each for each in workloads if _bound(limit, each) == bound], workloads)}"
        elif len(set(bounds)) > 1:
            rule += ", but for the next line's"
        verdicts.append(LimitVerdict(rule, "; ".join(facts), not over and not absent))
    if limit.geomean:
        mean = geomean(ratios)
        reached = "; ".join([*([f"{mean:.3f}"] if mean else []), *gaps])
        holds = mean is not None and mean <= limit.geomean and not missing
        verdicts.append(LimitVerdict(f"{name}: geomean at most {limit.geomean:.2f}", reached, holds))
    return verdicts


def _named(some: Sequence[Workload], among: Sequence[Workload]) -> str:
    """By recipe, and by M too where the recipe has other workloads."""
    others = {workload.recipe for workload in among if workload not in some}
    names = (f"`{each.recipe}`" + f" at M = {each.size.m}" * (each.recipe in others) for each in some)
    return ", ".join(dict.fromkeys(names))
