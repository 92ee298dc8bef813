"""Exponentials, logarithms, roots, trigonometric functions and `erf`."""

from .definition import ULP, Accuracy, KernelFunction, Op

# `fast_math` allows the hardware's approximate lg2, sin and cos.
_FAST_LOGARITHM = Accuracy(absolute=4 * ULP)
_FAST_SINUSOID = Accuracy(absolute=8 * ULP, slope=2 * ULP)

_SINUSOID_HELPERS = (
    KernelFunction("modulo_two", ("x",), "return x - nearest(x * constant(0.5, F64)) * constant(2.0, F64)"),
    KernelFunction(
        "half_turns",
        ("x",),
        """
        # x / pi, modulo 2. 1 / pi is split into terms of 29 bits, so each product is exact in f64 for any f32 x.
        wide = to_f64(x)
        total = modulo_two(wide * constant(0.31830988451838493, F64))
        total = total + modulo_two(wide * constant(1.6654057369280828e-09, F64))
        total = total + modulo_two(wide * constant(1.1380050303674165e-18, F64))
        total = total + modulo_two(wide * constant(6.171781631153255e-27, F64))
        total = total + modulo_two(wide * constant(1.1191965415417832e-35, F64))
        total = total + modulo_two(wide * constant(1.3102015890144196e-44, F64))
        total = total + modulo_two(wide * constant(1.8602374392588695e-53, F64))
        return total
        """,
    ),
    KernelFunction(
        "sin_pi",
        ("turns",),
        """
        # sin(pi * turns), by the Taylor series on [-pi / 2, pi / 2].
        whole = nearest(turns)
        x = to_f32((turns - whole) * constant(3.141592653589793, F64))
        square = x * x
        p = 1.6059043836821613e-10 * square - 2.505210838544172e-08
        p = p * square + 2.7557319223985893e-06
        p = p * square - 0.0001984126984126984
        p = p * square + 0.008333333333333333
        p = p * square - 0.16666666666666666
        sine = x + x * square * p
        return where(modulo_two(whole) == constant(0.0, F64), sine, negate(sine))
        """,
    ),
)

OPS = (
    Op(
        "exp",
        1,
        "float",
        derivative=("g * r",),
        body="return exp2(x * LOG2_E)",
        constants={"LOG2_E": 1.4426950408889634},
        issue_slots=6,
        accuracy=Accuracy(growth=ULP),
    ),
    Op("exp2", 1, "float", derivative=("g * (r * 0.6931471805599453)",), issue_slots=6),
    Op("log", 1, "float", derivative=("g / x",), issue_slots=28, fast_accuracy=_FAST_LOGARITHM, positive_argument=0),
    Op(
        "log2",
        1,
        "float",
        derivative=("g / (x * 0.6931471805599453)",),
        issue_slots=28,
        fast_accuracy=_FAST_LOGARITHM,
        positive_argument=0,
    ),
    Op(
        "log1p",
        1,
        "float",
        derivative=("g / (1 + x)",),
        issue_slots=28,
        fast_accuracy=_FAST_LOGARITHM,
        positive_argument=0,
    ),
    Op("sqrt", 1, "float", derivative=("g / (2 * r)",), issue_slots=6, positive_argument=0),
    Op("rsqrt", 1, "float", derivative=("g * (-0.5 * r ** 3)",), issue_slots=6, pole_at_zero=True, positive_argument=0),
    Op(
        "sin",
        1,
        "float",
        derivative=("g * cos(x)",),
        exact_argument=True,
        body="return sin_pi(half_turns(x))",
        helpers=_SINUSOID_HELPERS,
        issue_slots=100,
        fast_accuracy=_FAST_SINUSOID,
        sinusoid=True,
    ),
    Op(
        "cos",
        1,
        "float",
        derivative=("-g * sin(x)",),
        exact_argument=True,
        body="return sin_pi(half_turns(x) + constant(0.5, F64))",
        helpers=_SINUSOID_HELPERS,
        issue_slots=100,
        fast_accuracy=_FAST_SINUSOID,
        sinusoid=True,
    ),
    Op(
        "tanh",
        1,
        "float",
        derivative=("g * (1 - r * r)",),
        saturates=True,
        body="return exact_tanh(x)",
        fast_body="return rough_tanh(x)",
        issue_slots=28,
        fast_accuracy=Accuracy(relative=2.0**-10.9),
    ),
    Op("erf", 1, "float", derivative=("g * (1.1283791670955126 * exp(-(x * x)))",), issue_slots=28),
)
