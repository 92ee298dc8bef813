"""The `targets` key: the targets and backends to build for, and whether each was named or is a default."""

from typing import Any

from ..errors import Position, RecipeError
from ..targets import TARGETS, Backend, Target
from .model import Wanted
from .spellings import BACKEND, TARGET, Complaint, Spelled
from .tree import NOTHING, Entries, Items, Text, Tree, plain


def read_wanted(tree: Tree | None, recipe: Position) -> tuple[Wanted, ...]:
    if tree is None or _means_all(tree):
        position = tree.position if tree else recipe
        return tuple(
            Wanted(target, backend, False, False, position)
            for target in TARGETS.values()
            for backend in target.backends
        )
    wanted: list[Wanted] = []
    for name, backends in _pairs(tree):
        target: Target = _read(TARGET, name)
        if first := next((item for item in wanted if item.target is target), None):
            problem = f"{target} is listed twice: here and at line {first.position.line}"
            raise RecipeError(name.position, problem, "Remove one of them.")
        if backends is None or _means_all(backends):
            wanted += [Wanted(target, backend, True, False, name.position) for backend in target.backends]
        else:
            wanted += [Wanted(target, backend, True, True, at) for backend, at in _backends(target, backends).items()]
    if not wanted:
        raise RecipeError(tree.position, "no target is listed", "Name one, or remove `targets` to allow them all.")
    return tuple(wanted)


def _means_all(tree: Tree) -> bool:
    return isinstance(tree, Text) and tree.value.lower() in (*NOTHING, "all")


def _items(tree: Tree) -> list[Tree]:
    return tree.items if isinstance(tree, Items) else [tree]


def _pairs(tree: Tree) -> list[tuple[Tree, Tree | None]]:
    pairs: list[tuple[Tree, Tree | None]] = []
    for item in _items(tree):
        pairs += item.entries.values() if isinstance(item, Entries) else [(item, None)]
    return pairs


def _backends(target: Target, tree: Tree) -> dict[Backend, Position]:
    backends: dict[Backend, Position] = {}
    hint = f"Use {' or '.join(target.backends)}."
    for item in _items(tree):
        backend = _read(BACKEND, item)
        if backend not in target.backends:
            raise RecipeError(
                item.position, f"{backend} cannot build for {target}, an {target.vendor.upper()} GPU", hint
            )
        backends.setdefault(backend, item.position)
    if not backends:
        raise RecipeError(tree.position, f"{target} has no backend", hint)
    return backends


def _read(spelled: Spelled, tree: Tree) -> Any:
    try:
        return spelled.validate(plain(tree))
    except Complaint as complaint:
        listed = isinstance(tree, Text) and "," in tree.value
        hint = "Put a list in square brackets." if listed else complaint.hint
        raise RecipeError(tree.position, complaint.problem, hint) from None
