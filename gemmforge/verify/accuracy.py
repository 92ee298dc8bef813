"""How far a kernel's f32 functions may be from the true ones."""

from dataclasses import dataclass

ULP = 2.0**-23  # the most that one f32 ulp can be of a value
DIVISION = 2 * ULP


@dataclass(frozen=True)
class Accuracy:
    """The error of y = f(x) is at most |y| (relative + growth |x|) + absolute + slope |x|."""

    relative: float = 8 * ULP
    growth: float = 0.0
    absolute: float = 0.0
    slope: float = 0.0


# As PyTorch's own f32 forms, these lose relative accuracy in their negative tails.
_ACTIVATIONS = ("sigmoid", "silu", "softplus", "gelu", "gelu_tanh")
_PRECISE = {
    "exp": Accuracy(growth=ULP),
    **dict.fromkeys(_ACTIVATIONS, Accuracy(slope=2 * ULP)),
}
# The hardware's tanh, lg2, sin and cos.
_FAST = {
    **_PRECISE,
    "tanh": Accuracy(relative=2.0**-10.9),
    "sigmoid": Accuracy(absolute=2.0**-11),
    **dict.fromkeys(("silu", "gelu", "gelu_tanh"), Accuracy(slope=2.0**-10)),
    **dict.fromkeys(("log", "log2", "log1p"), Accuracy(absolute=4 * ULP)),
    **dict.fromkeys(("sin", "cos"), Accuracy(absolute=8 * ULP, slope=2 * ULP)),
    "softplus": Accuracy(absolute=4 * ULP, slope=2 * ULP),
}


def accuracy_of(op: str, fast_math: bool) -> Accuracy:
    return (_FAST if fast_math else _PRECISE).get(op, Accuracy())
