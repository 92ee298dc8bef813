"""What a benchmark found, and its stored form."""

import dataclasses
import json
import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..files import write_atomically
from ..recipe.model import Size

FORMAT = 1
OURS, BARE, HOST_BASELINE = "ours", "bare", "torch.mm"
NOISE = 0.03  # a smaller difference between two runs means nothing


class BadResult(ValueError):
    """A file that is not a benchmark result which this version can read."""


@dataclass
class Figure:
    microseconds: float  # the median of one call
    spread: float  # the interquartile range, over the median
    samples: int
    what: str = ""  # the plan, the config or the library call
    sha256: str = ""  # of the binary, where it is ours
    peak_bytes: int = 0  # beyond the arguments, in a row that has a backward pass or several steps


@dataclass
class Row:
    recipe: str
    fingerprint: str
    size: Size
    set: str = ""
    host: bool = False  # its figures are the host's cost of a call, not the GPU's time
    uneven: bool = False
    fast_math: bool = False
    flops: int = 0
    figures: dict[str, Figure] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # by contender
    noise: float | None = None  # the gap between two timings of the baseline
    past_l2: bool = True
    runs: int = 1  # it is the median of this many
    pytorch: str = ""  # the source of the eager and compiled baselines

    @property
    def baseline(self) -> str:
        return HOST_BASELINE if self.host else BARE

    @property
    def key(self) -> tuple[str, str, Size, bool, bool]:
        return self.set, self.recipe, self.size, self.host, self.uneven

    @property
    def size_text(self) -> str:
        size = self.size
        depths = "+".join(map(str, (size.k, *size.further)))
        return f"{size.m} x {size.n} x {depths}" + f", E = {size.e}" * (size.e > 1) + ", uneven" * self.uneven

    @property
    def label(self) -> str:
        return f"{self.recipe} {self.size_text}"

    @property
    def failed(self) -> bool:
        """A baseline that cannot run leaves a gap in the report. Only our own kernels fail a row."""
        return OURS not in self.figures or any(map(is_ours, self.failures))

    def ratio(self, of: str, over: str | None = None) -> float | None:
        top, bottom = self.figures.get(of), self.figures.get(over or self.baseline)
        return top.microseconds / bottom.microseconds if top and bottom else None


@dataclass
class Result:
    machine: dict[str, str]  # gpu, target, torch, cuda
    regime: str
    seconds: float  # of timing, for each row
    command: str
    date: str
    rows: list[Row] = field(default_factory=list)

    def sets(self) -> dict[str, list[Row]]:
        found: dict[str, list[Row]] = {}
        for row in self.rows:
            found.setdefault(row.set, []).append(row)
        return found

    def to_json(self) -> dict[str, Any]:
        rows = [dataclasses.asdict(row) | {"size": row.size.to_json()} for row in self.rows]
        return {"format": FORMAT, **dataclasses.asdict(self), "rows": rows}

    def save(self, path: Path) -> None:
        write_atomically(path, json.dumps(self.to_json(), indent=1).encode() + b"\n")


def load_result(path: Path) -> Result:
    from pydantic import TypeAdapter, ValidationError

    try:
        data = json.loads(path.read_bytes())
        version = data.pop("format")
        if version != FORMAT:
            raise ValueError(f"its format is {version!r}, and this version of gemmforge reads {FORMAT}")
        result = Result(**{**data, "rows": [_row(row) for row in data["rows"]]})
        try:
            TypeAdapter(Result).validate_json(json.dumps(data), strict=True)
        except ValidationError as error:
            fault = error.errors()[0]
            raise ValueError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}") from None
        if not isinstance(result.machine["gpu"], str):
            raise ValueError("it names no GPU")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise BadResult(f"{path} is not a benchmark result that can be read: {reason}") from error
    return result


def is_ours(contender: str) -> bool:
    return contender.startswith(OURS) or contender in ("cutedsl", "gluon")


def contenders_of(rows: Iterable[Row]) -> list[str]:
    """Ours first, and otherwise as they ran."""
    names = dict.fromkeys(name for row in rows for name in (*row.figures, *row.failures))
    return sorted(names, key=lambda name: (name != OURS, not is_ours(name)))


def geomean(ratios: Iterable[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio is not None]
    return statistics.geometric_mean(known) if known else None


def _row(data: dict[str, Any]) -> Row:
    figures = {name: Figure(**figure) for name, figure in data["figures"].items()}
    if not all(0 < figure.microseconds < math.inf and figure.spread >= 0 for figure in figures.values()):
        raise ValueError(f"a time of {data['recipe']} is not a positive number")
    return Row(**{**data, "size": Size(**data["size"]), "figures": figures})
