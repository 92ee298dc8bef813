"""Tuning tables: which plan is fastest over which sizes. One JSON file per GPU model, in `tuning/` beside the recipes.

    {"format": 1, "gpu": "NVIDIA H100 80GB HBM3", "target": "sm_90a", "entries": [
      {"recipe": "swiglu", "fingerprint": "...", "plan": {"backend": "gluon", "tile_m": 128, ...},
       "ranges": [{"m": [9, 16], "n": [3072, 4096], "k": [3072, 6144], "splits": 4}]}
    ]}

An entry with `"pinned": true` was written by hand. It comes first, needs no fingerprint, and the tuner leaves it alone.
"""

import contextlib
import dataclasses
import fcntl
import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Position, RecipeError, suggest
from ..recipe.model import Recipe, Size
from ..recipe.serial import fingerprint
from ..runtime.codec import key_of
from ..targets import Target, find_target
from .plan import Plan

FORMAT = 1
UNBOUNDED = (0, 2**63 - 1)
AXES = ("m", "n", "k", "e")

_ENTRY_KEYS = ("recipe", "fingerprint", "pinned", "note", "plan", "ranges")
_HINT = "Mend the table by hand, or restore it from version control."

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
    return Path(recipe.position("").file).parent / "tuning"


def table_path(recipe: Recipe, gpu: str) -> Path:
    return table_folder(recipe) / f"{file_stem(gpu)}.json"


def file_stem(gpu: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", gpu.lower()).strip("-")


def read_tuning(recipe: Recipe, target: Target, admit: Callable[[Recipe, Plan], None] | None = None) -> Tuning:
    """A recipe's entries for every GPU model of a target. `admit` raises RecipeError for a plan that cannot serve it.

    A stale entry is left out with a note. A damaged table, or a faulty pin, is a RecipeError.
    """
    entries: list[Entry] = []
    notes: list[str] = []
    for path in sorted(table_folder(recipe).glob("*.json")):
        table = _read(path)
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
                    raise RecipeError(Position(str(path)), problem, getattr(error, "hint", "") or _HINT) from error
                notes.append(f"{path}: an entry of {recipe.name} is ignored: {reason}")
    return Tuning(tuple(sorted(entries, key=lambda entry: not entry.pinned)), tuple(notes))


def write_tuning(recipe: Recipe, entries: Sequence[Entry], backends: Collection[str]) -> Path:
    """Replace what the tuner last found for this recipe in `backends`. Pins and stale entries stay as they are."""
    gpu, target, digest = entries[0].gpu, entries[0].plan.target, fingerprint(recipe)
    path = table_path(recipe, gpu)
    path.parent.mkdir(parents=True, exist_ok=True)

    def replaced(raw: dict[str, Any]) -> bool:
        same = (raw["recipe"], raw.get("fingerprint")) == (recipe.name, digest)
        return same and not raw.get("pinned") and raw["plan"].get("backend") in backends

    with _locked(path.parent):
        empty: dict[str, Any] = {"format": FORMAT, "gpu": gpu, "target": target.name, "entries": []}
        table = _read(path) if path.exists() else empty
        rows = [raw for raw in table.pop("entries") if not replaced(raw)]
        for entry in entries:
            plan, ranges = plan_to_json(entry.plan), [_range_to_json(box) for box in entry.ranges]
            rows.append({"recipe": recipe.name, "fingerprint": digest, "plan": plan, "ranges": ranges})
        rows.sort(key=lambda raw: raw["recipe"])
        lines = ",\n".join("  " + json.dumps(raw, ensure_ascii=False) for raw in rows)
        _replace_text(path, f'{json.dumps(table)[:-1]}, "entries": [\n{lines}\n]}}\n')
    return path


def plan_to_json(plan: Plan) -> dict[str, Any]:
    """By field name, without the target and without defaults, so that a new field leaves old tables valid."""
    fields = [field for field in dataclasses.fields(Plan) if field.name != "target"]
    return {key_of(field): getattr(plan, field.name) for field in fields if getattr(plan, field.name) != field.default}


def plan_from_json(values: dict[str, Any], target: Target) -> Plan:
    fields = {key_of(field): field for field in dataclasses.fields(Plan) if field.name != "target"}
    _check_keys(values, fields, "plan")
    for name, field in fields.items():
        if name not in values:
            if field.default is dataclasses.MISSING:
                raise ValueError(f'the plan has no "{name}"')
        elif field.type in (int, bool, str) and type(values[name]) is not field.type:
            raise ValueError(f'"{name}" must be of type {field.type.__name__}, not {json.dumps(values[name])}')
        elif field.type is int and values[name] < (0 if name in ("prefetch", "buffers") or field.default == 0 else 1):
            raise ValueError(f'"{name}" cannot be {values[name]}')
    if values["backend"] not in target.backends:
        raise ValueError(f"{target} has no backend {json.dumps(values['backend'])}")
    return Plan(target=target, **{fields[key].name: value for key, value in values.items()})


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The folder itself is the lock, so no lock file is left among the checked-in tables."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _replace_text(path: Path, text: str) -> None:
    """Write aside and rename, so that a kill or a full disk leaves the old file whole."""
    aside = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with aside.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def _read(path: Path) -> dict[str, Any]:
    here = Position(str(path))
    try:
        table = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise RecipeError(Position(str(path), error.lineno, error.colno), f"not JSON: {error.msg}", _HINT) from error
    except (OSError, ValueError, RecursionError) as error:
        raise RecipeError(here, f"the tuning table cannot be read: {error}", _HINT) from error

    if not isinstance(table, dict) or type(table.get("format")) is not int:
        raise RecipeError(here, 'a tuning table is an object with "format", "gpu", "target" and "entries"', _HINT)
    if table["format"] != FORMAT:
        raise RecipeError(here, f"the tuning table has format {table['format']}, not {FORMAT}", "Upgrade gemmforge.")
    for key, kind in (("gpu", str), ("target", str), ("entries", list)):
        if not isinstance(table.get(key), kind):
            raise RecipeError(here, f'the tuning table needs "{key}", a {kind.__name__}', _HINT)
    for number, raw in enumerate(table["entries"], 1):
        if not (isinstance(raw, dict) and isinstance(raw.get("recipe"), str) and isinstance(raw.get("plan"), dict)):
            raise RecipeError(here, f'entry {number} needs "recipe", a name, and "plan", an object', _HINT)
    return table


def _entry(raw: dict[str, Any], target: Target, gpu: str) -> Entry:
    _check_keys(raw, _ENTRY_KEYS, "entry")
    boxes = raw.get("ranges", [{}])
    if not isinstance(boxes, list) or not all(isinstance(box, dict) for box in boxes):
        raise ValueError('"ranges" must be a list of objects')
    return Entry(plan_from_json(raw["plan"], target), tuple(map(_range, boxes)), gpu, bool(raw.get("pinned")))


def _range(raw: dict[str, Any]) -> Range:
    _check_keys(raw, (*AXES, "splits"), "range")
    splits = raw.get("splits")
    if splits is not None and (type(splits) is not int or splits < 1):
        raise ValueError('"splits" must be a whole number, 1 or more')
    bounds = {axis: raw[axis] for axis in AXES if axis in raw}
    for axis, pair in bounds.items():
        if not (isinstance(pair, list) and [*map(type, pair)] == [int, int] and 0 <= pair[0] <= pair[1]):
            raise ValueError(f'"{axis}" must be [lowest, highest], not {json.dumps(pair)}')
    return Range(splits=splits, **{axis: (pair[0], pair[1]) for axis, pair in bounds.items()})


def _range_to_json(box: Range) -> dict[str, Any]:
    return {key: value for key, value in dataclasses.asdict(box).items() if value not in (UNBOUNDED, None)}


def _check_keys(values: dict[str, Any], known: Collection[str], owner: str) -> None:
    for key in values:
        if key not in known:
            raise ValueError(f'the {owner} has an unknown key "{key}". {suggest(key, known)}')
