"""The Python forms that an epilogue may use, and what to write in place of the others."""

import ast
import re

from ..errors import listed, suggest
from .ops import POINTWISE, REDUCTIONS
from .ops.definition import Op


def _operator_type(op: Op) -> type[ast.AST]:
    """The class that Python's parser gives to an op's symbol."""
    node = ast.parse(f"x {op.symbol} y" if op.arity == 2 else f"{op.symbol}x", mode="eval").body
    assert isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)
    return type(node.ops[0] if isinstance(node, ast.Compare) else node.op)


_INTEGER_FORMS = {op.on_integers for op in POINTWISE.values()}
OPERATORS: dict[type[ast.AST], str] = {
    _operator_type(op): op.name for op in POINTWISE.values() if op.symbol and op.name not in _INTEGER_FORMS
}

# Each function's parameters. `group` and `dtype` are names, not values; `join` takes a value for each member.
FUNCTIONS: dict[str, tuple[str, ...]] = {
    **{op.name: op.parameters for op in POINTWISE.values() if not op.symbol and op.rule not in ("convert", "random")},
    **dict.fromkeys((*REDUCTIONS, "argmax", "argmin", "split"), ("x", "group")),
    "clamp": ("x", "lo", "hi"),
    "clamp_min": ("x", "lo"),
    "clamp_max": ("x", "hi"),
    "cast": ("x", "dtype"),
    "join": ("x0", "x1", "group"),
    "parts": ("x",),
    "row": ("x",),
    "col": ("x",),
    "uniform": ("seed", "x"),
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
    "sign": "(x > 0) - (x < 0)",
    "sgn": "(x > 0) - (x < 0)",
    "trunc": "where(x < 0, ceil(x), floor(x))",
    "rint": "round(x)",
    "fmod": "x % y on integers",
    "isinf": "abs(x) == inf",
    "isfinite": "abs(x) < inf",
    "expm1": "exp(x) - 1",
    "exp10": "10 ** x",
    "log10": "log(x) / 2.302585093",
    "logit": "log(x / (1 - x))",
    "erfc": "1 - erf(x)",
    "tan": "sin(x) / cos(x)",
    "sinh": "(exp(x) - exp(-x)) / 2",
    "cosh": "(exp(x) + exp(-x)) / 2",
    "atanh": "(log1p(x) - log1p(-x)) / 2",
    "elu": "where(x > 0, x, exp(x) - 1)",
    "relu2": "relu(x) ** 2",
    "relu6": "clamp(x, 0, 6)",
    "leaky_relu": "where(x > 0, x, slope * x)",
    "prelu": "where(x > 0, x, slope * x)",
    "mish": "x * tanh(softplus(x))",
    "softsign": "x / (1 + abs(x))",
    "logsigmoid": "-softplus(-x)",
    "hardtanh": "clamp(x, -1, 1)",
    "hardsigmoid": "clamp(x / 6 + 0.5, 0, 1)",
    "hardswish": "x * clamp(x / 6 + 0.5, 0, 1)",
    "quick_gelu": "x * sigmoid(1.702 * x)",
    **dict.fromkeys(("glu", "geglu", "reglu", "swiglu"), "gate, up = split(x, pair), and then their product"),
    "log_softmax": "x - logsumexp(x, group)",
    **dict.fromkeys(("rand", "rand_like", "random"), "uniform(seed, x), with an input `seed: int`"),
    "dropout": "where(uniform(seed, x) < p, 0, x / (1 - p)), with an input `seed: int`",
    "absmax": "amax(abs(x), group)",
    "norm": "sqrt(sum(x * x, group))",
    "var": "mean((x - mean(x, group)) ** 2, group)",
    "chunk": "split(x, group), with a group whose order is chunked",
    "cat": "join(x0, x1, group), with a group whose order is chunked",
}
_ABSENT_FUNCTIONS = re.compile(
    r"(inline_)?(asm|ptx)\w*|a(rc)?(sin|cos|tan)h?2?|sinc|erfinv|l?gamma|cbrt|[cs]elu|(arg)?sort|topk"
    r"|cum(sum|prod|max|min)|scan|median|std|dot|matmul|roll|gather|scatter|atomic\w*"
)

_OTHER_FORMS: dict[type[ast.AST], str] = {
    ast.And: "Write (x) & (y).",
    ast.Or: "Write (x) | (y).",
    ast.Not: "Write ~(x).",
    ast.IfExp: "Write where(condition, x, y).",
    ast.If: "Write where(condition, x, y).",
    ast.MatMult: "The product is already there, as acc.",
    ast.Is: "Write x == y.",
    ast.IsNot: "Write x != y.",
    ast.Slice: "Take columns apart with split(x, group). A table is read one element at a time.",
    ast.Attribute: "Values have no attributes, and functions have no module: write relu(x).",
    ast.Lambda: "Write a helper with def.",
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
    if _ABSENT_FUNCTIONS.fullmatch(name):
        return f"An epilogue has no such function. {listed(FUNCTIONS)}"
    return f"Write {_OTHER_FUNCTIONS[name]}." if name in _OTHER_FUNCTIONS else suggest(name, FUNCTIONS)


def form_hint(form: ast.AST) -> str:
    return _OTHER_FORMS.get(type(form), "An epilogue holds only assignments, arithmetic and calls of its functions.")
