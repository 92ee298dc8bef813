"""Finds the functions of a wheel's `training` module: `training/NAME.py`, beside the recipes.

They are parsed and copied into the wheel. Nothing here runs them.
"""

import ast
import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..autodiff.derive import compound_of
from ..autodiff.sources import Source
from ..errors import RecipeError
from ..recipe.chain import Chain
from ..recipe.load import find_recipe_files, load_file
from ..recipe.model import Recipe
from ..recipe.serial import fingerprint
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


def pairings_of(recipes: Iterable[Source]) -> list[Pairing]:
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


def notes_on_pairings(recipes: Iterable[Source]) -> list[str]:
    """Says which files use some of these recipes, but need others too."""
    names, found = _nearby(recipes)
    return [
        f"{pairing.path} is left out: it also needs {', '.join(sorted(pairing.recipes - names))}"
        for pairing in found
        if not pairing.recipes <= names
    ]


def chains_for_pairings(sources: Sequence[Source]) -> list[Chain]:
    """Chains that those files import, whose recipes and plain backward products are all among the sources.

    A wheel of just the recipes that pair a function by hand thus still has it, once the function is a chain.
    """
    names = {source.name for source in sources}
    meanings = {fingerprint(source) for source in sources if isinstance(source, Recipe)}
    chains = {}
    for folder, pairings in _by_folder(sources).items():
        missing = {name for pairing in pairings for name in pairing.recipes} - names
        for file in find_recipe_files([folder]) if missing else ():
            with contextlib.suppress(RecipeError):
                for chain in (each for each in load_file(file) if isinstance(each, Chain) and each.name in missing):
                    if all(recipe.name in names for recipe in chain.recipes):
                        plain = [each for each in compound_of(chain).derived if each.name.startswith("product__")]
                        chains[chain.name] = chain if plain and meanings.issuperset(map(fingerprint, plain)) else None
    return list(filter(None, chains.values()))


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


def _nearby(recipes: Iterable[Source]) -> tuple[set[str], list[Pairing]]:
    """A file that imports none of the recipes is passed over, since a project may have its own `training` folder."""
    sources = list(recipes)
    names = {source.name for source in sources}
    found = (pairing for pairings in _by_folder(sources).values() for pairing in pairings)
    return names, [pairing for pairing in found if not pairing.recipes.isdisjoint(names)]


def _by_folder(sources: Iterable[Source]) -> dict[Path, list[Pairing]]:
    files = dict.fromkeys(Path(source.position("").file) for source in sources)
    folders = {file.parent.resolve(): file.parent for file in files if file.is_file()}
    return {each: [*map(read_pairing, sorted((each / FOLDER).glob("[!._]*.py")))] for each in folders.values()}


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
