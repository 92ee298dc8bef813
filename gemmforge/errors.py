"""The errors that users see."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Position:
    """A place in a recipe file. Lines and columns count from 1."""

    file: str
    line: int = 1
    column: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class RecipeError(ValueError):
    """A recipe that cannot be accepted: where, what is wrong, and a hint on how to fix it."""

    def __init__(self, position: Position, problem: str, hint: str = "", *, mend: str = "") -> None:
        self.hint = hint or mend
        super().__init__(position, problem, self.hint)
        self.position = position
        self.problem = problem

    @property
    def mend(self) -> str:
        """The released name of `hint`."""
        return self.hint

    @mend.setter
    def mend(self, hint: str) -> None:
        self.hint = hint

    def __str__(self) -> str:
        headline = f"{self.position}: {self.problem}"
        return f"{headline}\n  {self.hint}" if self.hint else headline


class Unsupported(RecipeError):
    """A valid recipe that one target or backend does not support."""


class BuildError(RuntimeError):
    """A build failure that is not caused by a recipe."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint for a misspelt word: the nearest choice, or else all of them."""
    names = sorted(choices)
    folded = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(word[:100].lower(), folded, n=1)
    if nearest:
        return f'Did you mean "{folded[nearest[0]]}"?'
    return listed(names)


def listed(choices: Iterable[str]) -> str:
    names = sorted(choices)
    return f"Choose from: {', '.join(names[:50])}{', ...' if len(names) > 50 else '.'}"


def quote(text: str) -> str:
    """A user's text for a message: on one line, cut short, and with invisible characters spelt out."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:60])
    return f'"{shown}..."' if len(text) > 60 else f'"{shown}"'
