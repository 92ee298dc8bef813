"""From an index in a file, or in one of its scalars, to a line and column."""

import bisect
import re
from array import array
from functools import cached_property

import yaml

from ..errors import Position

_PROPERTIES = r"(?:[&!]\S*\s+(?:#.*\n\s*)*)*"  # an anchor and a tag
_OPENING = re.compile(_PROPERTIES + r"""(?:[|>].*|["'])?""")
_VISIBLE = re.compile(r"\S")
_UNITS = {'"': re.compile(r"\\x..|\\u.{4}|\\U.{8}|\\.|\S", re.DOTALL), "'": re.compile(r"''|\S")}
_BLANK_ESCAPE = re.compile(r"\\[\stnvfrN_LP]")


class Lines:
    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self._starts = array("l", [0, *(match.end() for match in re.finditer("\n", text))])

    def at(self, index: int) -> Position:
        line = bisect.bisect_right(self._starts, index)
        return Position(self.file, line, index - self._starts[line - 1] + 1)


class ScalarPlaces:
    """Maps an index in a scalar's value to a position in the file.

    YAML's styles change only white space and escapes, so the value's nth visible character is the file's nth too.
    """

    def __init__(self, lines: Lines, node: yaml.ScalarNode) -> None:
        self._lines = lines
        self._node = node

    def __call__(self, index: int) -> Position:
        visible, written = self._pairs
        nth = min(bisect.bisect_left(visible, index), len(written) - 1)
        return self._lines.at(written[nth] if written else self._node.start_mark.index)

    @cached_property
    def _pairs(self) -> tuple[list[int], list[int]]:
        node, text = self._node, self._lines.text
        opening = _OPENING.match(text, node.start_mark.index, node.end_mark.index)
        assert opening
        units = _UNITS.get(node.style or "", _VISIBLE).finditer(text, opening.end(), node.end_mark.index)
        visible = [match.start() for match in _VISIBLE.finditer(node.value)]
        return visible, [unit.start() for unit in units if not _is_blank(unit[0])][: len(visible)]


def _is_blank(unit: str) -> bool:
    return chr(int(unit[2:], 16)).isspace() if len(unit) > 2 else bool(_BLANK_ESCAPE.match(unit))
