"""A recipe file as a tree in which every scalar is text, and every key and value has its position."""

from collections.abc import Callable
from dataclasses import dataclass

from ..errors import Position, RecipeError, quote
from .spellings import KeyPath

NOTHING = ("", "~", "null")  # how YAML spells a key with no value


@dataclass(frozen=True)
class Text:
    value: str
    position: Position
    locate: Callable[[int], Position]  # the position in the file of an index into `value`


@dataclass(frozen=True)
class Items:
    items: list["Tree"]
    position: Position


@dataclass(frozen=True)
class Entries:
    entries: dict[str, tuple[Text, "Tree"]]  # the key and the value, in written order
    position: Position

    def add(self, key: Text, value: "Tree") -> None:
        if key.value in self.entries:
            first = self.entries[key.value][0].position
            raise RecipeError(
                key.position,
                f"the key {quote(key.value)} is given twice: here and at line {first.line}, column {first.column}",
                "Remove one of them.",
            )
        self.entries[key.value] = key, value


Tree = Text | Items | Entries


def plain(tree: Tree) -> object:
    if isinstance(tree, Entries):
        return {name: plain(value) for name, (_, value) in tree.entries.items()}
    return [plain(item) for item in tree.items] if isinstance(tree, Items) else tree.value


def find(tree: Tree, path: KeyPath) -> tuple[Position, Tree]:
    """The position of the key at a path, and its value. Where a shorthand ends the path early, the last one found."""
    key = tree.position
    for step in path:
        if isinstance(tree, Entries) and step in tree.entries:
            name, tree = tree.entries[str(step)]
            key = name.position
        elif isinstance(tree, Items) and isinstance(step, int) and step < len(tree.items):
            tree = tree.items[step]
            key = tree.position
        else:
            break
    return key, tree


def refuse(tree: Tree, path: KeyPath, problem: str, hint: str) -> RecipeError:
    """An error at the value that a path leads to. For a mapping, at its key: the mapping may start a line lower."""
    key, value = find(tree, path)
    return RecipeError(key if isinstance(value, Entries) else value.position, problem, hint)


def key_positions(tree: Tree, prefix: str = "") -> dict[str, Position]:
    positions = {}
    if isinstance(tree, Entries):
        for name, (key, value) in tree.entries.items():
            positions[prefix + name] = key.position
            positions.update(key_positions(value, f"{prefix}{name}."))
    return positions


def count_nodes(tree: Tree) -> int:
    """Counts keys and values."""
    if isinstance(tree, Text):
        return 1
    parts = tree.items if isinstance(tree, Items) else [part for entry in tree.entries.values() for part in entry]
    return 1 + sum(map(count_nodes, parts))
