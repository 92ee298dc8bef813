"""Reductions over a group."""

from ...dtypes import I64
from .definition import ULP, Reduction

OPS = (
    Reduction(
        "sum",
        "number",
        combiner="add",
        identity=lambda low, high: 0,
        bounds=lambda x, size: (size * min(0, x[0]), size * max(0, x[1])),
        error=lambda size, sum_of_magnitudes: size * ULP / 2 * sum_of_magnitudes,
    ),
    Reduction("mean", "float", base="sum"),
    Reduction(
        "prod",
        "number",
        combiner="mul",
        identity=lambda low, high: 1,
        bounds=lambda x, size: (int(I64.lowest), int(I64.highest)),
        error=lambda size, result: size * ULP * result,
    ),
    Reduction("amax", "number", combiner="maximum", identity=lambda low, high: low, bounds=lambda x, size: x),
    Reduction("amin", "number", combiner="minimum", identity=lambda low, high: high, bounds=lambda x, size: x),
    Reduction(
        "logsumexp",
        "float",
        base="amax",
        # The sum of exponentials is at least 1, so its relative error bounds the logarithm's absolute error.
        error=lambda size, result: ULP * (4 * (result + size.bit_length()) + size + 64),
    ),
)
