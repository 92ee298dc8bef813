"""The first level of the cache: from a recipe straight to its kernels, with no planning or rendering.

Its key is coarse on purpose, and covers every file that could play a part. A miss costs only a render, after which
the store's key decides exactly what is compiled.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import paths
from ..files import write_atomically
from ..plan.plan import Plan
from ..plan.tables import plan_from_json, plan_to_json
from ..recipe import serial
from ..recipe.model import Recipe
from ..runtime.codec import decode, encode
from ..runtime.launch import Cost
from ..targets import Backend, Target
from .files import digest, seal, sha256, unseal

_FORMAT = 1
_CODE = (".py", "rates.json")  # the cost model's rates end up in the index too
# Folders of code and templates that no kernel's source depends on. The order of imports keeps this true.
_UNRELATED = {"__pycache__", "autodiff", "bench", "cli", "oracle", "package", "simulator", "tune", "verify"}
_UNRELATED |= {"project", "report", "wheel"}


@dataclass(frozen=True)
class IndexEntry:
    plan: Plan
    key: str  # in the store
    cost: Cost
    compiler: str  # its version: with another, an earlier plan of the fallback chain may pass the gates


@dataclass(frozen=True)
class IndexPage:
    """All kernels of one recipe, target and backend."""

    entries: list[IndexEntry]
    notes: list[str]


def _tree_digest(root: Path, suffix: str | tuple[str, ...] = "") -> str:
    hashes = {}
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name not in _UNRELATED]
        for path in (Path(folder, name) for name in names if name.endswith(suffix) and name[0] != "."):
            hashes[str(path.relative_to(root))] = sha256(path.read_bytes())
    return digest(hashes)


def _sources() -> list[str]:
    return [_tree_digest(paths.PACKAGE, _CODE), _tree_digest(paths.TEMPLATES)]


# A long-lived process goes on running the code that it imported, whatever happens to the files.
_IMPORTED = _tree_digest(paths.PACKAGE, _CODE)


class Index:
    def __init__(self, out: Path) -> None:
        self._folder = out / "index"
        self._sources = _sources()

    def key(self, recipe: Recipe, tuned: Sequence[Plan]) -> str:
        return digest(_IMPORTED, self._sources, serial.to_json(recipe), [plan_to_json(plan) for plan in tuned])

    def read(self, recipe: Recipe, target: Target, backend: Backend, key: str) -> IndexPage | None:
        content = unseal(self._path(recipe, target, backend), _FORMAT)
        if content is None or content["key"] != key:
            return None
        entries = [
            IndexEntry(
                plan_from_json(entry["plan"], target), entry["key"], decode(Cost, entry["cost"]), entry["compiler"]
            )
            for entry in content["lines"]
        ]
        return IndexPage(entries, content["notes"])

    def write(self, recipe: Recipe, target: Target, backend: Backend, key: str, page: IndexPage) -> None:
        entries = [
            {**vars(entry), "plan": plan_to_json(entry.plan), "cost": encode(entry.cost)} for entry in page.entries
        ]
        content = {"key": key, "lines": entries, "notes": page.notes}
        write_atomically(self._path(recipe, target, backend), seal(content, _FORMAT))

    def is_current(self) -> bool:
        """False if a file was edited during the build, which may then have rendered from either version."""
        return _sources() == self._sources

    def _path(self, recipe: Recipe, target: Target, backend: Backend) -> Path:
        return self._folder / recipe.stem / f"{target}-{backend}.json"
