"""What a user's pyproject.toml says of their package: its description, README, people, licence and URLs."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .names import PackageError

_KEYS = ("description", "readme", "authors", "maintainers", "license", "license-files", "urls", "keywords")
_OURS = "gemmforge-kernels"


@dataclass(frozen=True)
class Project:
    headers: tuple[tuple[str, str], ...] = ()  # of the core metadata
    readme: str = ""
    licence_files: dict[str, bytes] = field(default_factory=dict)

    def get(self, *names: str) -> str | None:
        return next((value for name, value in self.headers if name in names), None)


NO_PROJECT = Project()


def find_project(folders: Iterable[Path]) -> Project:
    """From the first pyproject.toml in or above one of these. gemmforge's own does not describe a user's wheel."""
    places = (parent / "pyproject.toml" for folder in folders for parent in (folder, *folder.parents))
    path = next((place for place in places if place.is_file()), None)
    if path is None:
        return NO_PROJECT

    from pyproject_metadata import ConfigurationError

    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("project", {})
        if not isinstance(table, dict):
            raise ValueError("`project` must be a table")
        return NO_PROJECT if table.get("name") == _OURS else _read(table, path.parent)
    except (ValueError, OSError, ConfigurationError) as error:
        raise PackageError(f"{path} cannot be read: {error}") from None


def _read(table: dict[str, Any], folder: Path) -> Project:
    from pyproject_metadata import StandardMetadata

    # The rest of the table, such as its dependencies, is about the user's own package.
    kept = {key: table[key] for key in _KEYS if key in table}
    if isinstance(kept.get("description"), str):
        kept["description"] = " ".join(kept["description"].split())
    metadata = StandardMetadata.from_pyproject({"project": {"name": "x", "version": "0", **kept}}, folder)
    headers = tuple(
        (name, str(value)) for name, value in metadata.as_rfc822().items() if name not in ("Name", "Version")
    )
    files = {path.as_posix(): (folder / path).read_bytes() for path in metadata.license_files or ()}
    return Project(headers, metadata.readme.text.removeprefix("\ufeff") if metadata.readme else "", files)
