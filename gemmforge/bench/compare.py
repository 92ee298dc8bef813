"""Compares two results. Each time is divided by its own run's baseline, so GPU clock and power drift cancel out."""

from dataclasses import dataclass

from .results import NOISE, BadResult, Result, Row, is_ours


@dataclass(frozen=True)
class Change:
    row: Row
    contender: str
    before: float
    after: float | None  # None: it no longer gives a figure
    regressed: bool

    def __str__(self) -> str:
        now = "no figure" if self.after is None else f"{self.after:.3f} ({self.after / self.before - 1:+.1%})"
        return f"{self.row.label}, {self.contender} over {self.row.baseline}: was {self.before:.3f}, is {now}"


def compare(old: Result, new: Result, tolerance: float = NOISE) -> list[Change]:
    """Our contenders, on the rows that both hold. A row's own noise widens the tolerance."""
    for what, was, now in (("GPUs", old.machine["gpu"], new.machine["gpu"]), ("regimes", old.regime, new.regime)):
        if was != now:
            raise BadResult(f"the results are from different {what}: {was} and {now}")
    earlier = {row.key: row for row in old.rows}
    changes = []
    for row in (row for row in new.rows if row.key in earlier):
        before = earlier[row.key]
        allowed = 1 + max(tolerance, before.noise or 0, row.noise or 0)
        for name in filter(is_ours, before.figures):
            ratio, after = before.ratio(name), row.ratio(name)
            if ratio is not None and (name in row.figures or name in row.failures or not row.figures):
                changes.append(Change(row, name, ratio, after, after is None or after > ratio * allowed))
    if not changes:
        raise BadResult("the results have no timed row in common")
    return changes
