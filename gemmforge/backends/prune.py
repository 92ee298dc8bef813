"""Drops the library code that a kernel does not use, so that rendered source holds only what runs."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass

_HEADING = "# ----"


@dataclass
class _Statement:
    node: ast.stmt
    text: str
    heading: str  # of the section that it is in
    defines: set[str]


def prune(source: str, roots: Iterable[str]) -> str:
    """Keeps the top-level statements that the roots need, with their comments and section headings."""
    statements = _statements(source)
    by_name = {name: statement for statement in statements for name in statement.defines}
    used: set[str] = set()
    pending = [*roots, *(name for statement in statements if not statement.defines for name in _uses(statement.node))]
    while pending:
        name = pending.pop()
        if name not in used and name in by_name:
            used.add(name)
            pending.extend(_uses(by_name[name].node))
    pieces: list[str] = []
    heading = ""
    for statement in statements:
        if statement.defines and not statement.defines & used:
            continue
        gap = "\n" * statement.text.startswith("#")
        if statement.heading != heading:
            heading, gap = statement.heading, f"\n\n{statement.heading}\n\n"
        if isinstance(statement.node, ast.ImportFrom):
            statement.node.names = [alias for alias in statement.node.names if (alias.asname or alias.name) in used]
            statement.text = ast.unparse(statement.node)
        pieces.append(f"{gap if pieces else ''}{statement.text}\n")
    return "".join(pieces)


def _statements(source: str) -> list[_Statement]:
    lines = source.split("\n")
    statements, done, heading = [], 0, ""
    for node in ast.parse(source).body:
        first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))]) - 1
        before = [line for line in lines[done:first] if line]
        heading = next((line for line in reversed(before) if line.startswith(_HEADING)), heading)
        done = node.end_lineno or first + 1
        own = [line for line in before if not line.startswith(_HEADING)] + lines[first:done]
        statements.append(_Statement(node, "\n".join(own), heading, _defines(node)))
    return statements


def _defines(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)}


def _uses(node: ast.stmt) -> set[str]:
    read: set[str] = set()
    bound: set[str] = set()
    for child in ast.walk(node):
        if isinstance(child, ast.Name):
            (read if isinstance(child.ctx, ast.Load) else bound).add(child.id)
        elif isinstance(child, ast.arg):
            bound.add(child.arg)
    return read - bound if isinstance(node, ast.FunctionDef) else read
