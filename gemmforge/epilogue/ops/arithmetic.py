"""Arithmetic on floats and integers, and rounding to whole numbers."""

import operator

from ..fold import if_arguments_are_f32, if_result_is_f32
from .definition import ULP, Accuracy, IntegerBounds, Op


def _product_bounds(x: IntegerBounds, y: IntegerBounds) -> IntegerBounds:
    corners = [a * b for a in x for b in y]
    return min(corners), max(corners)


def _magnitude(x: IntegerBounds) -> int:
    return max(-x[0], x[1])


def _quotient_bounds(x: IntegerBounds, y: IntegerBounds) -> IntegerBounds:
    return (x[0] // y[0], x[1] // y[0]) if y[0] == y[1] > 0 else (-_magnitude(x), _magnitude(x))


# Unlike maximum and minimum, a clamp gives all of the gradient to a value that meets its bound.
CLAMP_DERIVATIVES = {
    "maximum": ("where(x >= y, g, 0)", "where(x < y, g, 0)"),
    "minimum": ("where(x <= y, g, 0)", "where(x > y, g, 0)"),
}

OPS = (
    Op(
        "add",
        2,
        "number",
        derivative=("g", "g"),
        symbol="+",
        fold=if_result_is_f32(operator.add),
        infix=True,
        body="return x + y",  # a reduction takes its combiner as a function
        bounds=lambda x, y: (x[0] + y[0], x[1] + y[1]),
        right_identity=0,
        keeps_positive=True,
    ),
    Op(
        "sub",
        2,
        "number",
        derivative=("g", "-g"),
        symbol="-",
        fold=if_result_is_f32(operator.sub),
        infix=True,
        bounds=lambda x, y: (x[0] - y[1], x[1] - y[0]),
    ),
    Op(
        "mul",
        2,
        "number",
        derivative=("g * y", "g * x"),
        symbol="*",
        fold=if_result_is_f32(operator.mul),
        infix=True,
        body="return x * y",  # a reduction takes its combiner as a function
        bounds=_product_bounds,
        right_identity=1,
        keeps_positive=True,
    ),
    Op(
        "div",
        2,
        "float",
        derivative=("g / y", "-g * (x / y / y)"),
        symbol="/",
        fold=if_result_is_f32(operator.truediv),
        function="divide",
        issue_slots=3,
        accuracy=Accuracy(relative=2 * ULP),
        positive_argument=1,
        keeps_positive=True,
    ),
    Op(
        "pow",
        2,
        "float",
        derivative=("where(y == 0, 0, g * (y * x ** (y - 1)))", "g * where((x == 0) & (y >= 0), 0, r * log(x))"),
        symbol="**",
        function="power",
        issue_slots=100,
        positive_argument=0,
    ),
    Op(
        "neg",
        1,
        "number",
        derivative=("-g",),
        symbol="-",
        fold=operator.neg,
        function="negate",
        body="return x * -1",
        issue_slots=0,
        bounds=lambda x: (-x[1], -x[0]),
    ),
    Op(
        "abs",
        1,
        "number",
        derivative=("where(x > 0, g, where(x < 0, -g, 0))",),
        fold=abs,
        function="absolute",
        issue_slots=0,
        bounds=lambda x: (0, _magnitude(x)),
    ),
    Op(
        "maximum",
        2,
        "number",
        derivative=("where(x < y, 0, where(x == y, g / 2, g))", "where(x > y, 0, where(x == y, g / 2, g))"),
        fold=if_arguments_are_f32(max),
        takes_literals=True,
        pytorch_with_number="{}.clamp_min({})",
        bounds=lambda x, y: (max(x[0], y[0]), max(x[1], y[1])),
        exact_and_rising=True,
        keeps_positive=True,
    ),
    Op(
        "minimum",
        2,
        "number",
        derivative=("where(x > y, 0, where(x == y, g / 2, g))", "where(x < y, 0, where(x == y, g / 2, g))"),
        fold=if_arguments_are_f32(min),
        takes_literals=True,
        pytorch_with_number="{}.clamp_max({})",
        bounds=lambda x, y: (min(x[0], y[0]), min(x[1], y[1])),
        exact_and_rising=True,
        keeps_positive=True,
    ),
    Op(
        "floordiv",
        2,
        "integer",
        symbol="//",
        fold=lambda x, y: x // y if y else 0,
        body="""
            # Rounds down, as Python does. A divisor of 0 gives 0.
            safe = where((y == 0) | (y == -1), 1, y)
            rest = remainder(x, safe)
            truncated = quotient(x, safe)
            floored = where(invert(rest == 0) & ((rest ^ y) < 0), truncated - 1, truncated)
            return where((y == 0) | (y == -1), x * y, floored)
        """,
        pytorch="torch.where({1} == 0, 0, {0} // torch.where({1} == 0, 1, {1}))",
        issue_slots=28,
        bounds=_quotient_bounds,
        right_identity=1,
        positive_argument=1,
    ),
    Op(
        "mod",
        2,
        "integer",
        derivative=("where(y == 0, 0, g)", "-g * (x // y)"),
        symbol="%",
        fold=lambda x, y: x % y if y else 0,
        body="""
            # Has the divisor's sign, as in Python. A divisor of 0 gives 0.
            rest = remainder(x, where((y == 0) | (y == -1), 1, y))
            return where(invert(rest == 0) & ((rest ^ y) < 0), rest + y, rest)
        """,
        pytorch="{0} % torch.where({1} == 0, 1, {1})",
        issue_slots=28,
        bounds=lambda _, y: (min(0, y[0] + 1), max(0, y[1] - 1)),
        positive_argument=1,
    ),
    Op("floor", 1, "float", keeps_integers=True, issue_slots=6, exact_and_rising=True),
    Op("ceil", 1, "float", keeps_integers=True, issue_slots=6, exact_and_rising=True),
    Op("round", 1, "float", keeps_integers=True, function="nearest", issue_slots=6, exact_and_rising=True),
)
