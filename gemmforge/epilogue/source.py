"""An epilogue's text as a Python syntax tree, with each node's position in the recipe file. Nothing is executed."""

import ast
import itertools
import re
import warnings
from collections.abc import Callable

from ..errors import Position, RecipeError

MAX_OPERATIONS = 2000
# Python's parser needs about a kilobyte a token, so a huge text is refused before it gets there.
_MAX_TOKENS = 20 * MAX_OPERATIONS

_COMMENT = re.compile(r"#.*")
_TOKEN = re.compile(r"\w+|\S")
_LEADING_ZEROS = re.compile(r"(?<![\w.])(?<![\d.][eE][+-])0+(?=\d)")
_BEFORE_OPERATOR = re.compile(r"[\s)\\]*")
_TWO_ASSIGNMENTS = re.compile(r"=.*[\w)\]] +\w+(, *\w+)* *=[^=]")
_KEEP_LINES = 'Put one assignment on each line, under "{}: |". The other YAML styles join lines.'
_FORM = "An epilogue is assignments in Python syntax, such as: out = relu(acc + bias)"


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


class EpilogueSource:
    """`locate` gives the place in the file of an index into `text`. Messages name its `key`, and show its `form`."""

    def __init__(self, text: str, locate: Callable[[int], Position], key: str = "epilogue", form: str = _FORM) -> None:
        self._key, self._form = key, form
        # Each edit keeps the length, so that indices stay valid. Leading zeros are blanked, so 064 reads as 64.
        text = text.replace("\r", "\n").replace("\xa0", " ")
        _check_comments(text, locate, key)
        text = _LEADING_ZEROS.sub(_blank, _COMMENT.sub(_blank, text))
        self._code = text.strip()
        self._skipped = len(text) - len(text.lstrip())
        self._locate = locate
        self._lines = self._code.split("\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self._lines)]
        self.tokens = self._count_tokens()
        self.statements = self._parse()
        self._operations = 0
        self._check_operations()

    def position(self, node: ast.expr | ast.stmt | ast.keyword) -> Position:
        """Where a node starts, or for two operands, where their operator stands."""
        if isinstance(node, ast.BinOp | ast.Compare):
            gap = _BEFORE_OPERATOR.match(self._code, self._end(node.left))
            assert gap
            return self._at(gap.end())
        return self._at(self._index(node.lineno, node.col_offset))

    def count(self, operations: int, at: ast.expr | ast.stmt) -> None:
        """Toward the limit. A helper's operations count each time that it is called."""
        self._operations += operations
        if self._operations > MAX_OPERATIONS:
            raise _too_long(self.position(at))

    def in_brackets(self, node: ast.expr) -> bool:
        before = self._code[: self._index(node.lineno, node.col_offset)]
        return before.rstrip().endswith("(") and self._code[self._end(node) :].lstrip().startswith(")")

    def spelling(self, node: ast.expr) -> str:
        return " ".join(self._code[self._index(node.lineno, node.col_offset) : self._end(node)].split())

    def _at(self, index: int) -> Position:
        return self._locate(self._skipped + index)

    def _end(self, node: ast.expr) -> int:
        return self._index(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def _index(self, line_number: int, byte_offset: int) -> int:
        line = self._lines[line_number - 1]
        column = byte_offset if line.isascii() else len(line.encode()[:byte_offset].decode(errors="ignore"))
        return self._starts[line_number - 1] + column

    def _count_tokens(self) -> int:
        starts = [token.start() for token in itertools.islice(_TOKEN.finditer(self._code), _MAX_TOKENS + 1)]
        if len(starts) > _MAX_TOKENS:
            raise _too_long(self._at(starts[-1]))
        return len(starts)

    def _parse(self) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(self._code).body
        except SyntaxError as error:
            raise self._syntax_error(error) from None
        except (RecursionError, MemoryError):
            raise RecipeError(
                self._at(0),
                f"an expression is too long or too deep; an epilogue holds at most {MAX_OPERATIONS} operations",
                "Shorten it, or break it into several assignments.",
            ) from None

    def _syntax_error(self, error: SyntaxError) -> RecipeError:
        number = min(max(error.lineno or 1, 1), len(self._lines)) - 1
        line = self._lines[number]
        column = min(max((error.offset or 1) - 1, 0), len(line))
        if isinstance(error, IndentationError):
            column = len(line) - len(line.lstrip())
            hint = "Start every assignment in the same column."
        elif "$" in line:
            hint = "$name stands for a value only where `matrix` declares that name."
        elif _TWO_ASSIGNMENTS.search(line[:200]):
            hint = _KEEP_LINES.format(self._key)
        else:
            hint = self._form
        problem = re.sub(r" on line \d+| \(detected at line \d+\)", "", error.msg)  # not the file's line numbers
        return RecipeError(self._at(self._starts[number] + column), f"cannot read the {self._key}: {problem}", hint)

    def _check_operations(self) -> None:
        for statement in self.statements:
            if not isinstance(statement, ast.FunctionDef):
                self.count(operations_in(statement), statement)


def operations_in(statement: ast.stmt) -> int:
    single = ast.BinOp | ast.UnaryOp | ast.Call | ast.Subscript | ast.AugAssign
    return sum(
        len(node.ops) if isinstance(node, ast.Compare) else isinstance(node, single) for node in ast.walk(statement)
    )


def _check_comments(text: str, locate: Callable[[int], Position], key: str) -> None:
    """Where YAML has joined lines, a comment would silently hide the assignment after it."""
    for comment in _COMMENT.finditer(text):
        if "=" in comment[0] and locate(comment.start()).line != locate(text.rindex("=", *comment.span())).line:
            raise RecipeError(
                locate(comment.start()), "this comment runs on into the next line", _KEEP_LINES.format(key)
            )


def _too_long(position: Position) -> RecipeError:
    return RecipeError(
        position,
        f"the epilogue is too long: it may hold at most {MAX_OPERATIONS} operations, in {_MAX_TOKENS} tokens",
        "Shorten it, or move part of the work to another kernel.",
    )
