"""Tuning tables: which plan is fastest over which sizes. One JSON file per GPU model, in a recipe's `tuning_folder`.

    {"format": 1, "gpu": "NVIDIA H100 80GB HBM3", "target": "sm_90a", "entries": [
      {"recipe": "swiglu", "fingerprint": "...", "plan": {"backend": "gluon", "tile_m": 128, ...},
       "ranges": [{"m": [9, 16], "n": [3072, 4096], "k": [3072, 6144], "splits": 4}]}
    ]}

An entry with `"pinned": true` was written by hand. It comes first, needs no fingerprint, and the tuner leaves it alone.
"""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Position, RecipeError
from ..files import locked, write_atomically
from ..recipe.model import Recipe, Size
from ..recipe.serial import fingerprint
from ..runtime.codec import key_of
from ..targets import Target, find_target
from .plan import Plan
from .table_schema import (
    FORMAT,
    PLAN_FIELDS,
    REPAIR_HINT,
    UNBOUNDED,
    StoredEntry,
    StoredPlan,
    StoredRange,
    parse_table,
    unreadable,
)

AXES = ("m", "n", "k", "e")

Bounds = tuple[int, int]


@dataclass(frozen=True)
class Range:
    """A box of sizes, with both ends included. `n` is the whole product's width."""

    m: Bounds = UNBOUNDED
    n: Bounds = UNBOUNDED
    k: Bounds = UNBOUNDED
    e: Bounds = UNBOUNDED
    splits: int | None = None  # how many ways K is split; None leaves that to the cost model

    def holds(self, size: Size) -> bool:
        return all(getattr(self, axis)[0] <= getattr(size, axis) <= getattr(self, axis)[1] for axis in AXES)


@dataclass(frozen=True)
class Entry:
    plan: Plan
    ranges: tuple[Range, ...]
    gpu: str  # as the driver names it
    pinned: bool = False


@dataclass(frozen=True)
class Tuning:
    entries: tuple[Entry, ...]  # pins first; where ranges overlap, the earlier entry wins
    notes: tuple[str, ...]  # one for each entry that was ignored


def table_folder(recipe: Recipe) -> Path:
    if recipe.tuning_folder is None:
        problem = f"{recipe.name} has no folder for tuning tables"
        raise RecipeError(recipe.position(""), problem, "Load it from a file, or make it with a `tuning_folder`.")
    return recipe.tuning_folder


def table_path(recipe: Recipe, gpu: str) -> Path:
    return table_folder(recipe) / f"{file_stem(gpu)}.json"


def file_stem(gpu: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", gpu.lower()).strip("-")


def tables_in(folder: Path) -> list[tuple[Path, Mapping[str, Any]]]:
    """Hidden files are other programs', such as the `._` files of macOS."""
    return [(path, _read(path)) for path in sorted(folder.glob("[!.]*.json"))]


def read_tuning(recipe: Recipe, target: Target, admit: Callable[[Recipe, Plan], None] | None = None) -> Tuning:
    """A recipe's entries for every GPU model of a target. `admit` raises RecipeError for a plan that cannot be used.

    A stale entry is left out with a note. A damaged table, or a faulty pin, is a RecipeError.
    """
    if recipe.tuning_folder is None:
        return Tuning((), ())
    entries: list[Entry] = []
    notes: list[str] = []
    for path, table in tables_in(recipe.tuning_folder):
        named = [raw for raw in table["entries"] if raw["recipe"] == recipe.name]
        if not named or find_target(table["target"]) != target:
            continue
        digest = fingerprint(recipe)
        current = [raw for raw in named if raw.get("fingerprint", digest if raw.get("pinned") else "") == digest]
        if any(raw.get("pinned") or not current for raw in named if raw not in current):
            notes.append(f"{path}: {recipe.name} has changed, so its old entries are ignored. Run `gemmforge tune`.")
        for raw in current:
            try:
                entry = _entry(raw, target, table["gpu"])
                if admit:
                    admit(recipe, entry.plan)
                entries.append(entry)
            except ValueError as error:
                reason = error.problem if isinstance(error, RecipeError) else str(error)
                if raw.get("pinned"):
                    problem = f"the plan pinned for {recipe.name} cannot be used: {reason}"
                    raise RecipeError(
                        Position(str(path)), problem, getattr(error, "hint", "") or REPAIR_HINT
                    ) from error
                notes.append(f"{path}: an entry of {recipe.name} is ignored: {reason}")
    return Tuning(tuple(sorted(entries, key=lambda entry: not entry.pinned)), tuple(notes))


def write_tuning(recipe: Recipe, entries: Sequence[Entry], backends: Collection[str]) -> Path:
    """Replaces what the tuner last found for this recipe in `backends`. Pins and stale entries stay as they are."""
    gpu, target, digest = entries[0].gpu, entries[0].plan.target, fingerprint(recipe)
    path = table_path(recipe, gpu)
    path.parent.mkdir(parents=True, exist_ok=True)

    def replaced(raw: dict[str, Any]) -> bool:
        same = (raw["recipe"], raw.get("fingerprint")) == (recipe.name, digest)
        return same and not raw.get("pinned") and raw["plan"].get("backend") in backends

    with locked(path.parent):  # the folder itself, so that no lock file is left among the checked-in tables
        empty: dict[str, Any] = {"format": FORMAT, "gpu": gpu, "target": target.name, "entries": []}
        table = _read(path) if path.exists() else empty
        rows = [raw for raw in table["entries"] if not replaced(raw)]
        for entry in entries:
            plan, ranges = plan_to_json(entry.plan), [_range_to_json(box) for box in entry.ranges]
            rows.append({"recipe": recipe.name, "fingerprint": digest, "plan": plan, "ranges": ranges})
        rows.sort(key=lambda raw: raw["recipe"])
        lines = ",\n".join("  " + json.dumps(raw, ensure_ascii=False) for raw in rows)
        header = json.dumps({key: value for key, value in table.items() if key != "entries"})
        write_atomically(path, f'{header[:-1]}, "entries": [\n{lines}\n]}}\n'.encode(), durable=True)
    return path


def plan_to_json(plan: Plan) -> dict[str, Any]:
    """Leaves out the target and every default, so that a new field leaves old tables valid."""
    values = ((field, getattr(plan, field.name)) for field in PLAN_FIELDS)
    return {key_of(field): value for field, value in values if value != field.default}


def plan_from_json(values: dict[str, Any], target: Target) -> Plan:
    """Raises a ValueError that names the faulty key."""
    plan = Plan(target=target, **vars(StoredPlan.read(values)))
    if plan.backend not in target.backends:
        raise ValueError(f"{target} has no backend {json.dumps(plan.backend)}")
    return plan


# A build reads each table once for every recipe, target and backend. The key is the content, so edits are seen.
_parse_once = functools.lru_cache(maxsize=16)(parse_table)


def _read(path: Path) -> Mapping[str, Any]:
    """The result is shared between calls, so it must not be changed."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise unreadable(str(path), error) from error
    return _parse_once(data, str(path))


def _entry(raw: dict[str, Any], target: Target, gpu: str) -> Entry:
    stored = StoredEntry.read(raw)
    plan = plan_from_json(stored.plan, target)
    ranges = tuple(Range(**vars(StoredRange.read(box))) for box in stored.ranges)
    return Entry(plan, ranges, gpu, bool(stored.pinned))


def _range_to_json(box: Range) -> dict[str, Any]:
    return {key: value for key, value in dataclasses.asdict(box).items() if value not in (UNBOUNDED, None)}
