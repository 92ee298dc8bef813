"""Every timing and failure of the tuner: `OUT/tuning/GPU.jsonl`, a JSON object a line.

It is only ever appended to, so a stopped run loses at most the line it was writing, and two logs merge with `cat`.
"""

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..build.store import Built
from ..plan.tables import file_stem, plan_to_json
from ..recipe.model import Size
from ..recipe.serial import fingerprint
from .search import Search, TuneTrial

FORMAT = 1

Fact = dict[str, Any]  # holds "failure", or "checked", or "size", "splits" and "microseconds"


class Log:
    """Lines are keyed by a binary's hash and its recipe's fingerprint. A later line overrides an earlier one."""

    def __init__(self, out: Path, gpu: str, resume: bool = True) -> None:
        self.gpu = gpu
        self.path = out / "tuning" / f"{file_stem(gpu)}.jsonl"
        self.lines: list[Fact] = []  # those that count, in order
        self._times: dict[tuple[str, str, Size, int], float] = {}
        self._failures: dict[tuple[str, str], str] = {}
        self._checked: set[tuple[str, str]] = set()
        self._fingerprints: dict[object, str] = {}
        for line in _lines(self.path) if resume else ():
            self._learn(line)

    def add(self, facts: Iterable[tuple[Built, Fact]]) -> None:
        lines = []
        for built, fact in facts:
            meaning, sha256 = self._key(built)
            subject = {"gpu": self.gpu, "recipe": built.recipe.name, "fingerprint": meaning, "sha256": sha256}
            lines.append({"format": FORMAT, **subject, "plan": plan_to_json(built.plan), **fact})
        self.extend(lines)

    def extend(self, lines: Sequence[Fact]) -> None:
        """Takes whole lines, as of another host's log."""
        for line in lines:
            self._learn(line)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            is_torn = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * is_torn + "".join(json.dumps(line) + "\n" for line in lines).encode())

    def failure(self, built: Built) -> str | None:
        return self._failures.get(self._key(built))

    def is_checked(self, built: Built) -> bool:
        return self._key(built) in self._checked

    def time(self, trial: TuneTrial, size: Size) -> float | None:
        return self._times.get((*self._key(trial.built), size, trial.splits))

    def sound(self, search: Search, size: Size) -> list[TuneTrial]:
        """The trials whose binary has not failed. A failure at any size excludes it at all of them."""
        return [trial for trial in search.trials[size] if self.failure(trial.built) is None]

    def pending(self, search: Search) -> list[Size]:
        """The sizes where some trial has no time yet."""
        return [
            size for size in search.trials if any(self.time(each, size) is None for each in self.sound(search, size))
        ]

    def _key(self, built: Built) -> tuple[str, str]:
        if built.recipe not in self._fingerprints:
            self._fingerprints[built.recipe] = fingerprint(built.recipe)
        return self._fingerprints[built.recipe], built.sha256

    def _learn(self, line: Fact) -> None:
        self.lines.append(line)
        key = (line["fingerprint"], line["sha256"])
        if "failure" in line:
            self._failures[key] = line["failure"]
            return
        self._failures.pop(key, None)  # only `--again` lets a failed binary be tried once more
        if "checked" in line:
            self._checked.add(key)
        else:
            self._times[*key, _size_of(line), line["splits"]] = line["microseconds"]


def size_fact(size: Size) -> Fact:
    """With the lists that only `parts` and `terms` have."""
    data = size.to_json()
    return {"size": [data.pop(axis) for axis in "mnke"], **data}


def _size_of(line: Fact) -> Size:
    m, n, k, e = line["size"]
    return Size(m, n, k, e, line.get("widths", ()), line.get("further", ()))


def logged_gpus(out: Path) -> list[str]:
    return [line["gpu"] for path in sorted(out.glob("tuning/*.jsonl")) for line in _lines(path)[:1]]


def _lines(path: Path) -> list[Fact]:
    """A damaged line, or one of another format, is passed over: what it held is measured again."""
    found = []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        try:
            line = json.loads(text)
            named = all(isinstance(line[key], str) for key in ("gpu", "fingerprint", "sha256"))
            if line["format"] == FORMAT and named and ("failure" in line or "checked" in line or _is_timing(line)):
                found.append(line)
        except (ValueError, KeyError, TypeError):
            continue
    return found


def _is_timing(line: Fact) -> bool:
    numbers = (*line["size"], line["splits"], *line.get("widths", ()), *line.get("further", ()))
    return len(line["size"]) == 4 and {*map(type, numbers)} == {int} and 0 < line["microseconds"] < math.inf
