"""Recipe files to `Recipe`s. Every fault is a `RecipeError`."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import Position, RecipeError, quote, suggest
from .document import MAX_BYTES, read_document, too_large
from .from_yaml import recipe_from_tree
from .matrix import MAX_TOTAL_TOKENS, Matrix
from .model import Recipe

StrPath = str | os.PathLike[str]

_SUFFIXES = (".yaml", ".yml")
_SAVE_IT = "Save it to a file, and pass that path."


def load_recipes(path: StrPath) -> list[Recipe]:
    """The recipes of one file: several where it has a `matrix`. Their tuning tables are in `tuning/` beside it."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a recipe is given by the path of its YAML file, not as a {type(path).__name__}. {_SAVE_IT}")
    if isinstance(path, str) and re.search(r"\n|^\s*\{|\w: ", path) and not os.path.exists(path):
        raise RecipeError(Position("<text>"), "a recipe is given by the path of its YAML file, not as text", _SAVE_IT)
    return recipes_from_text(_read_text(Path(path)), os.fspath(path), Path(path).parent / "tuning")


def load_recipe(path: StrPath, name: str | None = None) -> Recipe:
    """The file's only recipe, or the one called `name`."""
    recipes = {recipe.name: recipe for recipe in load_recipes(path)}
    if name is None and len(recipes) == 1:
        return next(iter(recipes.values()))
    if name in recipes:
        return recipes[name]
    problem = f"this file makes {len(recipes)} recipes" if name is None else f"no recipe here is named {quote(name)}"
    raise RecipeError(Position(os.fspath(path)), problem, f"Pick one with name=. {suggest(name or '', recipes)}")


def recipes_from_text(text: str, file: str = "<text>", tuning_folder: Path | None = None) -> list[Recipe]:
    """`file` is shown in messages, and its stem is the default name."""
    if len(text) > MAX_BYTES:
        raise too_large(file)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    matrix = Matrix(read_document(text, file))
    recipes: dict[str, Recipe] = {}
    for chosen, tree in matrix:
        try:
            recipe, tokens = recipe_from_tree(tree, text, tuning_folder)
        except RecipeError as error:
            if not chosen:
                raise
            values = ", ".join(f"${variable} = {quote(value)}" for variable, value in chosen.items())
            raise RecipeError(error.position, f"{error.problem} (with {values})", error.hint) from None
        if tokens * matrix.count > MAX_TOTAL_TOKENS:
            raise matrix.too_large(f"expands to more than {MAX_TOTAL_TOKENS} tokens of epilogue")
        if recipe.name in recipes:
            varying = "".join(f"_${variable}" for variable, values in matrix.variables.items() if len(values) > 1)
            raise RecipeError(
                recipe.positions.get("name", matrix.position),
                f"the matrix makes two recipes named {quote(recipe.name)}",
                f"Put each value in the name, as in `name: {Path(file).stem}{varying}`.",
            )
        recipes[recipe.name] = recipe
    return list(recipes.values())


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
