"""Reductions over a group."""

from ...dtypes import I64
from .definition import ULP, Reduction

_EXTREME = """
    wins = {}
    where(wins, g / sum(wins, group), 0)
"""
_OF_EXTREME = _EXTREME.format("x == r")
_OF_TOTAL_EXTREME = _EXTREME.format("(x == r) | first")  # the last bit of `x` may differ between launches

OPS = (
    Reduction(
        "sum",
        "number",
        derivative="g",
        combiner="add",
        identity=lambda low, high: 0,
        bounds=lambda x, size: (size * min(0, x[0]), size * max(0, x[1])),
        error=lambda size, sum_of_magnitudes: size * ULP / 2 * sum_of_magnitudes,
    ),
    Reduction("mean", "float", derivative="g / count", base="sum"),
    Reduction(
        "prod",
        "number",
        derivative="""
            nonzero = where(x == 0, 1, x)
            where(sum(x == 0, group) == (x == 0), g * prod(nonzero, group) / nonzero, 0)
        """,
        combiner="mul",
        identity=lambda low, high: 1,
        bounds=lambda x, size: (int(I64.lowest), int(I64.highest)),
        error=lambda size, result: size * ULP * result,
    ),
    Reduction(
        "amax",
        "number",
        derivative=_OF_EXTREME,
        total_derivative=_OF_TOTAL_EXTREME,
        combiner="maximum",
        identity=lambda low, high: low,
        bounds=lambda x, size: x,
    ),
    Reduction(
        "amin",
        "number",
        derivative=_OF_EXTREME,
        total_derivative=_OF_TOTAL_EXTREME,
        combiner="minimum",
        identity=lambda low, high: high,
        bounds=lambda x, size: x,
    ),
    Reduction(
        "logsumexp",
        "float",
        derivative="g * exp(x - r)",
        exact_argument=True,
        base="amax",
        # The sum of exponentials is at least 1, so its relative error bounds the logarithm's absolute error.
        error=lambda size, result: ULP * (4 * (result + size.bit_length()) + size + 64),
    ),
)
