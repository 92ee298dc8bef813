"""Comparisons, boolean logic, selection, and conversions between kinds."""

import operator

from ..fold import if_arguments_are_f32
from .definition import Op

OPS = (
    Op("lt", 2, "compare", symbol="<", fold=if_arguments_are_f32(operator.lt), infix=True),
    Op("le", 2, "compare", symbol="<=", fold=if_arguments_are_f32(operator.le), infix=True),
    Op("gt", 2, "compare", symbol=">", fold=if_arguments_are_f32(operator.gt), infix=True),
    Op("ge", 2, "compare", symbol=">=", fold=if_arguments_are_f32(operator.ge), infix=True),
    Op("eq", 2, "compare", symbol="==", fold=if_arguments_are_f32(operator.eq), infix=True),
    Op(
        "ne",
        2,
        "compare",
        symbol="!=",
        fold=if_arguments_are_f32(operator.ne),
        function="differs",
        body="return invert(x == y)",
    ),
    Op(
        "both", 2, "logic", symbol="&", on_integers="bitwise_and", fold=operator.and_, infix=True, exact_and_rising=True
    ),
    Op(
        "either", 2, "logic", symbol="|", on_integers="bitwise_or", fold=operator.or_, infix=True, exact_and_rising=True
    ),
    Op(
        "invert",
        1,
        "logic",
        symbol="~",
        on_integers="bitwise_not",
        fold=operator.not_,
        body="return x ^ constant(True, BOOL)",
    ),
    Op(
        "where",
        3,
        "select",
        derivative=("", "where(condition, g, 0)", "where(condition, 0, g)"),
        fold=lambda condition, x, y: x if condition else y,
        takes_literals=True,
        bounds=lambda x, y: (min(x[0], y[0]), max(x[1], y[1])),
        keeps_positive=True,
    ),
    # The planner turns these into conversions between register types.
    Op("to_int", 1, "convert", fold=int, pytorch="{}.long()"),
    # Like a float literal, its folded value is rounded to f32 where it is used.
    Op("to_float", 1, "convert", derivative=("g",), fold=float, pytorch="{}.float()", keeps_positive=True),
)
