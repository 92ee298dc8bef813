"""Reads YAML strictly, into a `Tree`. Every scalar stays text: the schema decides what `064` or `no` means."""

import re
from typing import Any

import yaml

from ..errors import Position, RecipeError, quote
from .places import Lines, ScalarPlaces
from .tree import Entries, Items, Text, Tree

MAX_BYTES = 2**20
MAX_DEPTH = 64
MAX_NODES = 20_000

SMALLEST_RECIPE = "The smallest recipe is three lines: `a: bf16`, `b: bf16` and `outputs: {out: bf16}`."

_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map", "merge")}
_INDENT = re.compile(r"[ \t]*(?=[^ \t#])")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")


def too_large(file: str) -> RecipeError:
    return RecipeError(
        Position(file), "the file is over 1 MiB", "A recipe is a short YAML file. Is this the right one?"
    )


def read_document(text: str, file: str) -> Entries:
    """Lines in `text` end in \\n alone."""
    lines = Lines("\n".join(line.rstrip(" \t\xa0") for line in text.split("\n")), file)
    if found := _UNPRINTABLE.search(lines.text):
        raise _unprintable(lines.at(found.start()), found[0])
    root = _compose(lines)
    if root is None:
        raise RecipeError(Position(file), "the file is empty", SMALLEST_RECIPE)
    tree = _Expander(lines).expand(root, 1)
    if not isinstance(tree, Entries):
        raise RecipeError(tree.position, "a recipe is a mapping of keys to values", SMALLEST_RECIPE)
    return tree


class _BoundedYamlLoader(yaml.BaseLoader):
    """Counts nodes and depth while it parses, so that a huge or deep file is refused early."""

    def __init__(self, lines: Lines) -> None:
        # YAML allows a tab wherever it does not indent, but PyYAML's scanner does not; and text from a web page has
        # no-break spaces. So the scanner is shown plain spaces, and takes the text of scalars from the original.
        super().__init__("\n".join(map(_tabs_to_spaces, lines.text.replace("\xa0", " ").split("\n"))))
        self._lines = lines
        self._depth = 0
        self._nodes = 0

    def prefix(self, length: int = 1) -> str:
        return self._lines.text[self.index : self.index + length]

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        self._nodes += 1
        _check_limits(self._lines, self.peek_event().start_mark, self._depth, self._nodes)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def _tabs_to_spaces(line: str) -> str:
    indent = match.end() if (match := _INDENT.match(line)) else 0
    return line[:indent] + line[indent:].replace("\t", " ")


def _compose(lines: Lines) -> yaml.Node | None:
    loader = _BoundedYamlLoader(lines)
    root = None
    try:
        while loader.check_node():
            node = loader.get_node()
            if node is None or node.value == "":  # such as a closing ---
                continue
            if root is not None:
                raise RecipeError(
                    lines.at(node.start_mark.index),
                    "a second YAML document starts here",
                    "Keep one recipe in each file, or use `matrix` for variants.",
                )
            root = node
    except yaml.MarkedYAMLError as error:
        raise _yaml_error(lines, error) from None
    except RecipeError:
        raise
    except (ValueError, OverflowError):  # PyYAML raises these for an escape or a version number out of range
        raise RecipeError(lines.at(loader.index), "not valid YAML: this code is out of range", "Remove it.") from None
    return root


def _yaml_error(lines: Lines, error: yaml.MarkedYAMLError) -> RecipeError:
    problem, context = error.problem or "", error.context or ""
    mark = error.problem_mark or error.context_mark
    if error.context_mark and ("simple key" in context or "end of stream" in problem or "<stream end>" in problem):
        mark = error.context_mark  # the fault is where the unfinished thing began
    position = lines.at(mark.index if mark else 0)
    line = lines.text.split("\n")[position.line - 1]
    if re.match(r" *\t", line):
        tab = Position(lines.file, position.line, line.index("\t") + 1)
        return RecipeError(tab, "this line is indented with a tab", "YAML indents with spaces only.")
    if line.startswith("```"):
        hint = "Remove the Markdown fences around the recipe."
    elif odd := next((char for char in line if not char.isprintable() and char not in "\t\xa0"), None):
        hint = f"This line holds the invisible character {quote(odd)}. Replace it with a space."
    elif "simple key" in context:
        hint = 'Write "key: value", with a space after the colon. Indent the lines of an epilogue under "epilogue: |".'
    elif "mapping values" in problem:
        hint = 'Check the indentation, and the colon on the line above. Put text that holds ": " in quotes.'
    elif "flow" in context and error.context_mark:
        opened = lines.at(error.context_mark.index)
        hint = f"Check the commas, and close the bracket at line {opened.line}, column {opened.column}."
    elif "alias" in problem or "anchor" in context:
        hint = "Define each &anchor once, before any *alias of it."
    elif "quoted" in context:
        hint = "Close the quote. In double quotes, write a backslash as \\\\."
    else:
        hint = "Check the indentation. Put text that starts with punctuation in quotes."
    return RecipeError(position, f"not valid YAML: {', '.join(filter(None, (context, problem)))[:200]}", hint)


class _Expander:
    """Copies what aliases and merge keys refer to. The limits apply to the copy, so a cycle is refused too."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._nodes = 0
        self._characters = 0

    def expand(self, node: yaml.Node, depth: int) -> Tree:
        self._nodes += 1
        _check_limits(self._lines, node.start_mark, depth, self._nodes)
        position = self._lines.at(node.start_mark.index)
        if node.tag not in _TAGS:
            raise RecipeError(position, f"a recipe takes no YAML tag such as {quote(node.tag)}", "Remove the tag.")
        if isinstance(node, yaml.ScalarNode):
            return self._text(node, position)
        if isinstance(node, yaml.SequenceNode):
            return Items([self.expand(item, depth + 1) for item in node.value], position)
        return self._entries(node, position, depth)

    def _text(self, node: yaml.ScalarNode, position: Position) -> Text:
        self._characters += len(node.value)
        if self._characters > MAX_BYTES:
            raise RecipeError(position, "with its aliases expanded, the recipe is over 1 MiB", "Use fewer aliases.")
        if found := _UNPRINTABLE.search(node.value):
            raise _unprintable(position, found[0])
        return Text(node.value, position, ScalarPlaces(self._lines, node))

    def _entries(self, node: yaml.Node, position: Position, depth: int) -> Entries:
        written = Entries({}, position)
        for key_node, value_node in node.value:
            key = self.expand(key_node, depth + 1)
            if not isinstance(key, Text):
                raise RecipeError(key.position, "a key must be a name", "Put text that starts with { or [ in quotes.")
            written.add(key, self.expand(value_node, depth + 1))
        if "<<" not in written.entries:
            return written
        merged = Entries({}, position)
        for name, (key, value) in written.entries.items():
            if name != "<<":
                merged.entries[name] = key, value
                continue
            for source in value.items if isinstance(value, Items) else [value]:
                if not isinstance(source, Entries):
                    raise RecipeError(key.position, "<< merges mappings only", "Give it the *alias of a mapping.")
                for inherited, entry in source.entries.items():
                    merged.entries.setdefault(inherited, entry)
        return merged


def _check_limits(lines: Lines, mark: Any, depth: int, nodes: int) -> None:
    if depth > MAX_DEPTH:
        raise RecipeError(
            lines.at(mark.index),
            f"the recipe is nested more than {MAX_DEPTH} levels deep",
            "Flatten it, and check that no alias stands inside its own anchor.",
        )
    if nodes > MAX_NODES:
        raise RecipeError(
            lines.at(mark.index),
            f"the recipe has more than {MAX_NODES} keys and values, counting each use of an alias",
            "Shorten it, or use fewer aliases.",
        )


def _unprintable(position: Position, char: str) -> RecipeError:
    return RecipeError(
        position, f"a recipe cannot hold the character {quote(char)}", "Remove it. A recipe is plain text."
    )
