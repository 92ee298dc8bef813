"""Finds the files that pair forward recipes with backward ones: `training/NAME.py`, beside the recipes.

They are parsed and copied into the wheel. Nothing here runs them.
"""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..recipe.model import Recipe
from .names import PackageError

FOLDER = "training"


@dataclass(frozen=True)
class Pairing:
    path: Path
    source: bytes
    recipes: frozenset[str]  # those that it imports from the wheel

    @property
    def name(self) -> str:
        return self.path.stem


def pairings_of(recipes: Iterable[Recipe]) -> list[Pairing]:
    """Those that a wheel of these recipes can hold, by name."""
    names, found = _nearby(recipes)
    packed: dict[str, Pairing] = {}
    for pairing in (pairing for pairing in found if pairing.recipes <= names):
        _check(pairing)
        if (first := packed.setdefault(pairing.name, pairing)) is not pairing:
            raise PackageError(f"{first.path} and {pairing.path} would both be {FOLDER}.{pairing.name}. Rename one")
    if packed and FOLDER in names:
        raise PackageError(f'a recipe named "{FOLDER}" would hide the functions in {FOLDER}/. Rename the recipe')
    return [packed[name] for name in sorted(packed)]


def notes_on_pairings(recipes: Iterable[Recipe]) -> list[str]:
    """Says which files use some of these recipes, but need others too."""
    names, found = _nearby(recipes)
    return [
        f"{pairing.path} is left out: it also needs {', '.join(sorted(pairing.recipes - names))}"
        for pairing in found
        if not pairing.recipes <= names
    ]


def read_pairing(path: Path) -> Pairing:
    try:
        source = path.read_bytes().replace(b"\r\n", b"\n")
        imports = _relative_imports(ast.parse(source))
    except SyntaxError as error:
        raise PackageError(f"{path}:{error.lineno or 1}:{error.offset or 1}: {error.msg}") from None
    except (OSError, ValueError) as error:
        raise PackageError(f"{path} cannot be read: {error}") from None
    return Pairing(
        path, source, frozenset(each.name for node in imports if _takes_recipes(node) for each in node.names)
    )


def _nearby(recipes: Iterable[Recipe]) -> tuple[set[str], list[Pairing]]:
    """A file that imports none of the recipes is passed over, since a project may have its own `training` folder."""
    files = {recipe.name: Path(recipe.position("").file) for recipe in recipes}
    folders = {(file.parent / FOLDER).resolve(): file.parent / FOLDER for file in files.values() if file.is_file()}
    found = [read_pairing(path) for folder in folders.values() for path in sorted(folder.glob("[!._]*.py"))]
    return set(files), [pairing for pairing in found if not pairing.recipes.isdisjoint(files)]


def _check(pairing: Pairing) -> None:
    """Either fault would make the whole wheel fail to import."""
    tree = ast.parse(pairing.source)
    if not any(isinstance(node, ast.FunctionDef) and node.name == pairing.name for node in tree.body):
        raise PackageError(f"{pairing.path} must define a function with the file's name, {pairing.name}")
    for node in _relative_imports(tree):
        if not _takes_recipes(node):
            raise PackageError(
                f"{pairing.path}:{node.lineno}:{node.col_offset + 1}: the wheel will not hold that module. "
                "The only relative import that works is `from .. import RECIPE`"
            )


def _relative_imports(tree: ast.Module) -> list[ast.ImportFrom]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level]


def _takes_recipes(node: ast.ImportFrom) -> bool:
    return node.level == 2 and node.module is None
