"""Activation functions.

Like PyTorch's f32 forms, the smooth ones lose relative accuracy in their negative tails, which `slope` allows for.
"""

from ..fold import if_arguments_are_f32
from .definition import ULP, Accuracy, Op, TurningPoint

OPS = (
    # The planner rewrites it as maximum(x, 0), so it needs no kernel function and no integer bounds.
    Op(
        "relu",
        1,
        "number",
        derivative=("where(r <= 0, 0, g)",),
        fold=if_arguments_are_f32(lambda x: max(x, type(x)())),
        exact_and_rising=True,
    ),
    Op(
        "sigmoid",
        1,
        "float",
        derivative=("g * (r * (1 - r))",),
        saturates=True,
        body="return reciprocal(1.0 + exp2(x * -1.4426950408889634))",
        fast_body="return 0.5 * rough_tanh(0.5 * x) + 0.5",
        issue_slots=14,
        accuracy=Accuracy(slope=2 * ULP, slope_until=16),
        fast_accuracy=Accuracy(absolute=2.0**-11),
        never_negative=True,
    ),
    Op(
        "silu",
        1,
        "float",
        derivative=("g * (sigmoid(x) * (1 + x * (1 - sigmoid(x))))",),
        body="return x * sigmoid(x)",
        pytorch="F.silu({})",
        issue_slots=14,
        accuracy=Accuracy(slope=2 * ULP),
        fast_accuracy=Accuracy(slope=2.0**-10),
        turning_point=TurningPoint(-1.2784645427610738, -0.27846454276108),
    ),
    Op(
        "softplus",
        1,
        "float",
        derivative=("g * sigmoid(x)",),
        body="return maximum(x, 0.0) + log1p(exp(negate(absolute(x))))",
        pytorch="F.softplus({})",
        issue_slots=28,
        accuracy=Accuracy(slope=2 * ULP),
        fast_accuracy=Accuracy(absolute=4 * ULP, slope=2 * ULP),
        never_negative=True,
    ),
    Op(
        "gelu",
        1,
        "float",
        derivative=("g * (0.5 + 0.5 * erf(x * 0.7071067811865476) + x * 0.3989422804014327 * exp(-0.5 * x * x))",),
        body="""
            # The normal distribution's tail probability, as exp2 of a polynomial in |x|, to within 2e-8.
            t = absolute(x)
            p = -1.64027585e-06 * t + 2.67751475e-05
            p = p * t - 0.000134211237
            p = p * t - 0.00024388131
            p = p * t + 0.00717957597
            p = p * t - 0.0525607839
            p = p * t - 0.459191948
            p = p * t - 1.15110648
            tail = exp2(p * t - 1.0)
            return x * where(x < 0.0, tail, 1.0 - tail)
        """,
        fast_body="""
            # The normal CDF, as tanh of a polynomial. The fit's error is less than that of the approximate tanh.
            square = minimum(x * x, 36.0)
            half = 0.5 * x
            return half + half * rough_tanh(x * (0.797507884 + square * (0.0370056460 - square * 0.000351516789)))
        """,
        pytorch="F.gelu({})",
        issue_slots=14,
        accuracy=Accuracy(slope=2 * ULP),
        fast_accuracy=Accuracy(slope=2.0**-10),
        turning_point=TurningPoint(-0.7517915246935645, -0.16997120747991),
    ),
    Op(
        "gelu_tanh",
        1,
        "float",
        derivative=(
            """
            s = sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * (x * x)))
            g * (s + x * s * (1 - s) * (1.5957691216057308 + 0.21406444881780075 * (x * x)))
            """,
        ),
        body="return x * sigmoid(x * (1.5957691216057308 + 0.07135481627260025 * (x * x)))",
        pytorch="F.gelu({}, approximate='tanh')",
        issue_slots=14,
        accuracy=Accuracy(slope=2 * ULP),
        fast_accuracy=Accuracy(slope=2.0**-10),
        turning_point=TurningPoint(-0.7524614220710163, -0.17004075057126),
    ),
)
