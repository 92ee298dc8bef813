"""The suite as data: sets of rows, and the limits that each set must keep."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gemmforge.recipe.model import Size

from .model_sizes import draw, models

FOLDER = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Workload:
    recipe: str  # or a model, in a set of layers
    size: Size
    quack: str = ""
    uneven: bool = False
    at_most: float | None = None  # in place of the set's `each`


@dataclass(frozen=True)
class Limit:
    of: str
    over: str
    each: float | None = None
    geomean: float | None = None
    least_m: int = 0  # it covers no row with less
    most_m: float = math.inf
    k: int | None = None  # it covers only rows with this K
    memory: bool = False  # it bounds peak memory, not time


@dataclass(frozen=True)
class Set:
    name: str
    rows: tuple[Workload, ...]
    limits: tuple[Limit, ...]
    beside: str = ""  # a recipe or a peer that is timed as well
    each_backend: bool = False
    pytorch: bool = False
    host: bool = False
    layers: bool = False
    training: bool = False  # its rows are functions of the catalogue's `training`
    drawn: bool = False  # its sizes are too many to list
    on_request: bool = False


def load_suite(path: Path = FOLDER / "suite.yaml") -> list[Set]:
    return [_set(name, **fields) for name, fields in yaml.safe_load(path.read_text(encoding="utf-8")).items()]


def _set(name: str, workloads: list[dict[str, Any]], limits: list[dict[str, Any]], **flags: Any) -> Set:
    rows, drawn = [], any("draw" in fields for fields in workloads)
    for fields in workloads:
        counts, weights = fields.pop("m", []), fields.pop("nk", [])
        if flags.get("layers"):
            weights = [models()[fields["recipe"]][:2]]
        sizes = [_size(*size) for size in (*fields.pop("sizes", []), *((m, n, k) for n, k in weights for m in counts))]
        sizes += draw(**fields.pop("draw")) if "draw" in fields else []
        rows += [Workload(size=size, **fields) for size in sizes]
    return Set(name, tuple(rows), tuple(Limit(**limit) for limit in limits), drawn=drawn, **flags)


def _size(m: int, n: int | list[int], k: int | list[int], e: int = 1) -> Size:
    widths, (first, *further) = n if isinstance(n, list) else [], k if isinstance(k, list) else [k]
    return Size(m, sum(n) if isinstance(n, list) else n, first, e, tuple(widths), tuple(further))
