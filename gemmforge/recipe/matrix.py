"""Expands `matrix` into one tree for each combination of its values."""

import bisect
import itertools
import math
import re
from collections.abc import Iterator, Mapping

from ..errors import Position, RecipeError, quote
from .document import MAX_BYTES
from .tree import NOTHING, Entries, Items, Text, Tree, count_nodes

MAX_COMBINATIONS = 4096
MAX_VARIABLES = 32
# Over all the recipes of one file.
MAX_TOTAL_NODES = 500_000
MAX_TOTAL_CHARACTERS = 8 * MAX_BYTES
MAX_TOTAL_TOKENS = 500_000


class Matrix:
    """A file with no `matrix` has one combination, which sets no variable."""

    def __init__(self, root: Entries) -> None:
        self._body = Entries({name: entry for name, entry in root.entries.items() if name != "matrix"}, root.position)
        key, tree = root.entries.get("matrix", (root, Entries({}, root.position)))
        self.position = key.position
        self.variables = _variables(tree)
        self.count = math.prod(map(len, self.variables.values()))
        if self.count > MAX_COMBINATIONS:
            raise self.too_large(f"has {self.count} combinations, and the limit is {MAX_COMBINATIONS}")
        if self.count * count_nodes(self._body) > MAX_TOTAL_NODES:
            raise self.too_large(f"expands to more than {MAX_TOTAL_NODES} keys and values")
        # The longest name wins, and an underscore may follow it, as in matmul_$layout_$t.
        names = "|".join(sorted(self.variables, key=len, reverse=True))
        self._pattern = re.compile(rf"\$(?:\{{({names})\}}|({names})(?![^\W_]))")
        self._characters = 0

    def too_large(self, problem: str) -> RecipeError:
        return RecipeError(self.position, f"the matrix {problem}", "List fewer values, or spread them over files.")

    def __iter__(self) -> Iterator[tuple[dict[str, str], Tree]]:
        for values in itertools.product(*self.variables.values()):
            chosen = dict(zip(self.variables, values, strict=True))
            yield chosen, self._substitute(self._body, chosen) if chosen else self._body

    def _substitute(self, tree: Tree, chosen: Mapping[str, str]) -> Tree:
        if isinstance(tree, Text):
            return self._text(tree, chosen)
        if isinstance(tree, Items):
            return Items([self._substitute(item, chosen) for item in tree.items], tree.position)
        result = Entries({}, tree.position)
        for key, value in tree.entries.values():
            result.add(self._text(key, chosen), self._substitute(value, chosen))
        return result

    def _text(self, text: Text, chosen: Mapping[str, str]) -> Text:
        pieces: list[str] = []  # unchanged text at even indices, substituted values at odd ones
        origins = [0]  # where each piece starts in the written text
        for match in self._pattern.finditer(text.value):
            pieces += text.value[origins[-1] : match.start()], chosen[match[1] or match[2]]
            origins += match.span()
        pieces.append(text.value[origins[-1] :])
        starts = [0, *itertools.accumulate(map(len, pieces))]
        length = starts.pop()
        self._characters += length
        if length > MAX_BYTES or self._characters > MAX_TOTAL_CHARACTERS:
            raise self.too_large("expands to more than 1 MiB in one value, or 8 MiB in all")
        if len(pieces) == 1:
            return text

        def locate(index: int) -> Position:
            piece = bisect.bisect_right(starts, index) - 1
            return text.locate(origins[piece] + (0 if piece % 2 else index - starts[piece]))

        return Text("".join(pieces), text.position, locate)


def _variables(tree: Tree) -> dict[str, list[str]]:
    example = "Write it as in matrix: {t: [bf16, f16]}, and use it as $t."
    if isinstance(tree, Text) and tree.value in NOTHING:
        return {}
    if not isinstance(tree, Entries):
        raise RecipeError(tree.position, "matrix maps names to lists of values", example)
    if len(tree.entries) > MAX_VARIABLES:
        raise RecipeError(tree.position, f"the matrix has more than {MAX_VARIABLES} names", "Use fewer.")
    variables = {}
    for name, (key, value) in tree.entries.items():
        if not name.isidentifier() or len(name) > 100:
            raise RecipeError(key.position, f"{quote(name)} cannot follow a $", example)
        items = value.items if isinstance(value, Items) else [value]
        if not items or (isinstance(value, Text) and not value.value):
            raise RecipeError(key.position, f"{quote(name)} has no values", example)
        values: dict[str, None] = {}
        for item in items:
            if not isinstance(item, Text):
                raise RecipeError(item.position, "a matrix value is a word, a number or a piece of text", example)
            if item.value in values:
                raise RecipeError(item.position, f"{quote(item.value)} is listed twice", "Remove one of them.")
            values[item.value] = None
        variables[name] = list(values)
    return variables
