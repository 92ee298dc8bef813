"""Notes on what a user wrote that has no effect: an unused input, or a pin that names no recipe or target."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..autodiff.sources import recipes_for
from ..epilogue.ir import Read, in_order
from ..errors import RecipeError, quote, suggest
from ..plan.tables import tables_in
from ..recipe.load import find_recipe_files, load_file
from ..recipe.model import Recipe
from ..targets import find_target
from ..words import target_hint


def remarks_on(recipes: Sequence[Recipe]) -> list[str]:
    notes = [note for recipe in recipes if not recipe.derived_from for note in _unused_inputs(recipe)]
    for folder in dict.fromkeys(recipe.tuning_folder for recipe in recipes if recipe.tuning_folder):
        notes += _lost_entries(folder, {recipe.name for recipe in recipes if recipe.tuning_folder == folder})
    return notes


def _unused_inputs(recipe: Recipe) -> Iterator[str]:
    read = {node.input.name for node in in_order(recipe.program.results.values()) if isinstance(node, Read)}
    for name in (item.name for item in recipe.inputs if item.name not in {*read, *recipe.row_lists}):
        yield f"{recipe.position(f'inputs.{name}')}: no output of {recipe.name} depends on the input {quote(name)}"


def _lost_entries(folder: Path, names: set[str]) -> Iterator[str]:
    for path, table in tables_in(folder):
        if not find_target(target := table["target"]):
            yield f"{path}: the table is ignored, since there is no target {quote(target)}. {target_hint(target)}"
        pinned = {raw["recipe"] for raw in table["entries"] if raw.get("pinned")}
        if pinned - names:
            names = names | _names_in(folder.parent)
        for name in sorted(pinned - names):
            yield f"{path}: a pin is ignored, since no recipe here is named {quote(name)}. {suggest(name, names)}"


def _names_in(folder: Path) -> set[str]:
    """A table serves every recipe of its folder, and not only those of this call."""
    names: set[str] = set()
    with contextlib.suppress(RecipeError):
        for file in find_recipe_files([folder]):
            try:
                names.update(recipe.name for recipe in recipes_for(load_file(file)))
            except RecipeError:
                names.add(file.stem)
    return names
