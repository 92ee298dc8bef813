"""The Python forms that an epilogue may use, and what to write in place of the others."""

import ast

from ..errors import suggest
from .ops import POINTWISE, REDUCTIONS
from .ops.definition import Op


def _operator_type(op: Op) -> type[ast.AST]:
    """The class that Python's parser gives to an op's symbol."""
    node = ast.parse(f"x {op.symbol} y" if op.arity == 2 else f"{op.symbol}x", mode="eval").body
    assert isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)
    return type(node.ops[0] if isinstance(node, ast.Compare) else node.op)


OPERATORS: dict[type[ast.AST], str] = {_operator_type(op): op.name for op in POINTWISE.values() if op.symbol}

# Each function's parameters. `group` and `dtype` are names, not values; `join` takes a value for each member.
FUNCTIONS: dict[str, tuple[str, ...]] = {
    **{op.name: op.parameters for op in POINTWISE.values() if not op.symbol and op.rule != "convert"},
    **dict.fromkeys((*REDUCTIONS, "split"), ("x", "group")),
    "clamp": ("x", "lo", "hi"),
    "clamp_min": ("x", "lo"),
    "clamp_max": ("x", "hi"),
    "cast": ("x", "dtype"),
    "join": ("x0", "x1", "group"),
    "row": ("x",),
    "col": ("x",),
}

_OTHER_FUNCTIONS = {
    "max": "maximum(x, y), or amax(x, group) to reduce",
    "min": "minimum(x, y), or amin(x, group) to reduce",
    "pow": "x ** y",
    "square": "x ** 2",
    "reciprocal": "1 / x",
    "clip": "clamp(x, lo, hi)",
    "swish": "silu(x)",
    "softmax": "exp(x - logsumexp(x, group))",
    "isnan": "x != x",
    "float": "cast(x, f32), or inf",
    "int": "cast(x, i32)",
    "to": "cast(x, dtype)",
    "chunk": "split(x, group), with a group whose order is chunked",
    "cat": "join(x0, x1, group), with a group whose order is chunked",
}

_OTHER_FORMS: dict[type[ast.AST], str] = {
    ast.And: "Write (x) & (y).",
    ast.Or: "Write (x) | (y).",
    ast.Not: "Write ~(x).",
    ast.IfExp: "Write where(condition, x, y).",
    ast.If: "Write where(condition, x, y).",
    ast.BitXor: "Write x ** y for a power, or x != y on booleans.",
    ast.LShift: "Multiply by a power of two.",
    ast.RShift: "Use // with a power of two.",
    ast.MatMult: "The product is already there, as acc.",
    ast.Is: "Write x == y.",
    ast.IsNot: "Write x != y.",
    ast.Slice: "Take columns apart with split(x, group). A table is read one element at a time.",
    ast.Attribute: "Values have no attributes, and functions have no module: write relu(x).",
    ast.Return: "Assign the result to a name that `outputs` lists.",
    ast.Expr: "Assign it to a name, as in: out = relu(acc)",
    ast.AnnAssign: "Write name = value. A dtype goes in `outputs`, or in cast(x, dtype).",
    ast.Tuple: "Give each value a name of its own.",
}


def usage(function: str) -> str:
    return f"{function}({', '.join(FUNCTIONS[function])})"


def function_hint(name: str) -> str:
    if name in FUNCTIONS:
        return f"Write {usage(name)}."
    return f"Write {_OTHER_FUNCTIONS[name]}." if name in _OTHER_FUNCTIONS else suggest(name, FUNCTIONS)


def form_hint(form: ast.AST) -> str:
    return _OTHER_FORMS.get(type(form), "An epilogue holds only assignments, arithmetic and calls of its functions.")
