"""Files to `Recipe`s and `Chain`s. Every fault is a `RecipeError`."""

import functools
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from ..errors import Position, RecipeError, quote, suggest
from .chain import Chain
from .chain_yaml import chain_from_tree, is_chain
from .document import MAX_BYTES, read_document, too_large
from .from_yaml import recipe_from_tree
from .matrix import MAX_TOTAL_TOKENS, Matrix
from .model import Recipe
from .tree import Entries, Tree

StrPath = str | os.PathLike[str]
_Made = TypeVar("_Made", Recipe, Chain)

_SUFFIXES = (".yaml", ".yml")
_SAVE_IT = "Save it to a file, and pass that path."


def load_file(path: StrPath) -> list[Recipe] | list[Chain]:
    """Its recipes or its chains: several where it has a `matrix`. Tuning tables are in `tuning/` beside it."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a recipe is given by the path of its YAML file, not as a {type(path).__name__}. {_SAVE_IT}")
    if isinstance(path, str) and re.search(r"\n|^\s*\{|\w: ", path) and not os.path.exists(path):
        raise RecipeError(Position("<text>"), "a recipe is given by the path of its YAML file, not as text", _SAVE_IT)
    text, file, folder = _read_text(Path(path)), os.fspath(path), Path(path).parent
    text, root = _document(text, file)
    if is_chain(root):
        neighbours = _Neighbours(folder)
        return _expand(root, lambda tree: chain_from_tree(tree, text, neighbours.find))
    return _expand(root, lambda tree: recipe_from_tree(tree, text, folder / "tuning"))


def load_recipes(path: StrPath) -> list[Recipe]:
    """A file of chains has none."""
    return [each for each in load_file(path) if isinstance(each, Recipe)]


def load_one(path: StrPath, name: str | None = None) -> Recipe | Chain:
    """The file's only recipe or chain, or the one called `name`."""
    found = {each.name: each for each in load_file(path)}
    if name is None and len(found) == 1:
        return next(iter(found.values()))
    if name in found:
        return found[name]
    problem = f"this file makes {len(found)} recipes" if name is None else f"no recipe here is named {quote(name)}"
    raise RecipeError(Position(os.fspath(path)), problem, f"Pick one with name=. {suggest(name or '', found)}")


def load_recipe(path: StrPath, name: str | None = None) -> Recipe:
    if isinstance(found := load_one(path, name), Chain):
        raise RecipeError(Position(os.fspath(path)), "this is a chain, not a recipe", "Name one of its recipes.")
    return found


def recipes_from_text(text: str, file: str = "<text>", tuning_folder: Path | None = None) -> list[Recipe]:
    """`file` is shown in messages, and its stem is the default name."""
    text, root = _document(text, file)
    return _expand(root, lambda tree: recipe_from_tree(tree, text, tuning_folder))


def _document(text: str, file: str) -> tuple[str, Entries]:
    if len(text) > MAX_BYTES:
        raise too_large(file)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text, read_document(text, file)


def _expand(root: Entries, make: Callable[[Tree], tuple[_Made, int]]) -> list[_Made]:
    """`make` also gives how many tokens of Python it has read."""
    matrix = Matrix(root)
    found: dict[str, _Made] = {}
    for chosen, tree in matrix:
        try:
            made, tokens = make(tree)
        except RecipeError as error:
            if not chosen:
                raise
            values = ", ".join(f"${variable} = {quote(value)}" for variable, value in chosen.items())
            raise RecipeError(error.position, f"{error.problem} (with {values})", error.hint) from None
        if tokens * matrix.count > MAX_TOTAL_TOKENS:
            raise matrix.too_large(f"expands to more than {MAX_TOTAL_TOKENS} tokens of epilogue")
        if made.name in found:
            varying = "".join(f"_${variable}" for variable, values in matrix.variables.items() if len(values) > 1)
            raise RecipeError(
                made.positions.get("name", matrix.position),
                f"the matrix makes two recipes named {quote(made.name)}",
                f"Put each value in the name, as in `name: {Path(root.position.file).stem}{varying}`.",
            )
        found[made.name] = made
    return list(found.values())


class _Neighbours:
    """The recipes that a chain may call. A bad file matters only if no good one has the recipe."""

    def __init__(self, folder: Path) -> None:
        self._recipes: dict[str, list[Recipe]] = {}
        self._errors: dict[Path, RecipeError] = {}
        self._chains: set[str] = set()
        for file in find_recipe_files([folder]):
            try:
                recipes = _recipes_beside_chains(_read_text(file), str(file))
            except RecipeError as error:
                self._errors[file] = error
                continue
            self._chains.update([] if recipes else [file.stem])
            for recipe in recipes:
                self._recipes.setdefault(recipe.name, []).append(recipe)

    def find(self, name: str, position: Position) -> Recipe:
        match self._recipes.get(name, []):
            case [recipe]:
                return recipe
            case [first, second, *_]:
                problem = f"{quote(name)} is the name of both {first.position('name')} and {second.position('name')}"
                raise RecipeError(position, problem, "Give one of them another `name`.")
        if errors := [error for file, error in self._errors.items() if name.startswith(file.stem)]:
            raise errors[-1]
        if name in self._chains:
            raise RecipeError(position, f"{quote(name)} is a chain, which no chain can call", "Copy its lines here.")
        unread = f" These files have errors: {', '.join(file.name for file in self._errors)}." * bool(self._errors)
        hint = (suggest(name, self._recipes) if self._recipes else "Put its file beside this one.") + unread
        raise RecipeError(position, f"no recipe in this folder is named {quote(name)}", hint)


@functools.lru_cache(maxsize=256)
def _recipes_beside_chains(text: str, file: str) -> list[Recipe]:
    """Cached, since each chain of a folder reads all of it."""
    return [] if is_chain(_document(text, file)[1]) else recipes_from_text(text, file, Path(file).parent / "tuning")


def find_recipe_files(paths: Iterable[StrPath]) -> list[Path]:
    """Each file that is named, and the YAML files directly in each folder, sorted. No file is listed twice."""
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        try:
            path.stat()
            files = sorted(filter(_is_recipe_file, path.iterdir())) if path.is_dir() else [path]
        except OSError as error:
            raise _unreadable(path, error) from None
        if not files:
            hint = "Name a recipe, or a folder that holds .yaml or .yml files. Subfolders are not searched."
            raise RecipeError(Position(str(path)), "this folder holds no recipe", hint)
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _is_recipe_file(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and not path.is_dir()


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _unreadable(path, error) from None
    if len(data) > MAX_BYTES:
        raise too_large(str(path))
    try:
        return data.decode(json.detect_encoding(data))  # YAML tells UTF-8, -16 and -32 apart as JSON does
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].decode(error.encoding, errors="replace").split("\n")
        position = Position(str(path), len(lines), len(lines[-1]) + 1)
        raise RecipeError(position, f"this is not {error.encoding.upper()} text", "Save the file as UTF-8.") from None


def _unreadable(path: Path, error: OSError) -> RecipeError:
    hint = "Name a recipe file that you can read."
    if isinstance(error, FileNotFoundError) and os.access(path.parent, os.R_OK):
        neighbours = [other.name for other in path.parent.iterdir() if _is_recipe_file(other) and other != path]
        hint = suggest(path.name, neighbours) if neighbours else "Check the path."
    return RecipeError(Position(str(path)), f"cannot read this: {error.strerror}", hint)
