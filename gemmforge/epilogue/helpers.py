"""The rules on a `def` in an epilogue. The parser inlines it where it is called."""

import ast
from dataclasses import dataclass

from ..errors import RecipeError, quote
from .source import EpilogueSource, operations_in

_FORM = "A helper takes plain parameters, and holds assignments and then one return."


@dataclass(frozen=True)
class Helper:
    name: str
    parameters: tuple[str, ...]
    assignments: tuple[ast.stmt, ...]
    result: ast.expr
    operations: int  # that each call adds


def read_helper(definition: ast.FunctionDef, source: EpilogueSource) -> Helper:
    def refuse(node: ast.expr | ast.stmt, problem: str) -> RecipeError:
        return RecipeError(source.position(node), f"the helper {quote(definition.name)} {problem}", _FORM)

    given = definition.args
    parameters = tuple(parameter.arg for parameter in (*given.posonlyargs, *given.args))
    if definition.decorator_list or given.vararg or given.kwarg or given.kwonlyargs or given.defaults:
        raise refuse(definition, "has a decorator, a default or a starred parameter")
    if len(set(parameters)) < len(parameters):
        raise refuse(definition, "has two parameters of one name")
    *assignments, last = definition.body[ast.get_docstring(definition) is not None :] or definition.body
    for statement in assignments:
        if isinstance(statement, ast.Return | ast.FunctionDef):
            raise refuse(statement, "returns before its end" if isinstance(statement, ast.Return) else "holds another")
    if not isinstance(last, ast.Return) or last.value is None:
        raise refuse(last, "does not end by returning a value")
    operations = sum(max(1, operations_in(statement)) for statement in (*assignments, last))
    return Helper(definition.name, parameters, tuple(assignments), last.value, operations)
