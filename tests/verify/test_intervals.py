"""Soundness: f32 arithmetic on any values within the argument intervals lands within the result interval."""

import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from gemmforge.dtypes import DTYPES
from gemmforge.epilogue.ops import POINTWISE, REDUCTIONS
from gemmforge.oracle import maths
from gemmforge.oracle.evaluate import Float64
from gemmforge.oracle.formats import round_to
from gemmforge.verify.arithmetic import Intervals
from gemmforge.verify.interval import Interval, lowest_bit

SPECIAL = (0.0, 1.0, 2.0, 0.5, 3.0, 0.75, 1.2785, 20.0, 88.5, 104.0, 448.0, 1e-30, 1e-40, 1e30, 3e38, math.inf)
COUNT = 6000
IN_F32 = maths.POINTWISE | {
    "to_float": torch.Tensor.float,
    "silu": F.silu,
    "softplus": F.softplus,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}
KINDS = {
    "float": [["float"] * 2],
    "number": [["float"] * 2, ["int"] * 2],
    "compare": [["float"] * 2, ["int"] * 2],
    "integer": [["int"] * 2],
    "logic": [["bool"] * 2],
    "select": [["bool", kind, kind] for kind in ("float", "int", "bool")],
}
INTERVALS = Intervals(fast_math=False)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def draw(kind, special=0.3):
    """Intervals of every sort, and a value in each."""

    def sometimes(share, x, y):
        return torch.where(torch.rand(COUNT) < share, x, y)

    if kind == "float":
        signed = torch.tensor([*SPECIAL, *(-x for x in SPECIAL)])
        three = torch.stack([sometimes(special, signed[torch.randint(32, (COUNT,))], torch.randn(COUNT) * 2)] * 3)
        far = sometimes(special, signed[torch.randint(32, (3, COUNT))], torch.randn(3, COUNT))
        three = sometimes(0.4, three, sometimes(0.5, far, three * (1 + torch.randn(3, COUNT) / 1000)))
    else:
        three = torch.randint(-6, 7, (3, COUNT)) if kind == "int" else torch.randint(2, (3, COUNT))
        if kind == "int":
            three = sometimes(special / 3, three * 2**60 + three, three)
        three = sometimes(0.4, three[0], three)
    lo, middle, hi = three.sort(0).values
    value = sometimes(0.3, lo, sometimes(0.3, hi, middle))
    if kind != "float":
        return (Interval(lo, hi), value) if kind == "int" else (Interval(lo > 0, hi > 0), value > 0)
    value = sometimes(special / 10, math.nan, value)
    interval = Interval(*(torch.where(value.isnan(), math.nan, end.double()) for end in (lo, hi)))
    return interval.unknown_where(torch.rand(COUNT) < special / 10), value


def assert_within(result, value, *arguments):
    inside = (result.lo <= value) & (value <= result.hi) | (value.isnan() & (result.nan | result.unknown))
    for at in (~inside).nonzero()[:1, 0].tolist():
        given = [(x.lo[at].tolist(), sample[at].tolist(), x.hi[at].tolist()) for x, sample in arguments]
        raise AssertionError(f"{given} gave {value[at].item()}, outside {result.lo[at].item(), result.hi[at].item()}")


def pointwise_cases():
    yield from [("to_int", ["bool"]), ("to_float", ["int"]), ("to_float", ["bool"])]
    for op in POINTWISE.values():
        yield from ((op.name, kinds[: op.arity]) for kinds in KINDS.get(op.rule, ()))


@pytest.mark.parametrize(("op", "kinds"), list(pointwise_cases()), ids=str)
def test_pointwise(op, kinds):
    arguments = [draw(kind) for kind in kinds]
    result = INTERVALS.pointwise(op, *(interval for interval, _ in arguments))
    assert_within(result, IN_F32[op](*(value for _, value in arguments)), *arguments)
    assert result.unknown.double().mean() < 0.6


@pytest.mark.parametrize("op", [op.name for op in POINTWISE.values() if op.rule == "float"])
def test_functions_of_points_are_narrow(op):
    x = (torch.rand(1000) + 0.25).double()
    result = INTERVALS.pointwise(op, *[Interval(x, x)] * POINTWISE[op].arity)
    assert ((result.hi - result.lo) <= 4e-6 * result.magnitude).all()


def test_a_square_is_not_negative():
    x, value = draw("float")
    square = INTERVALS.pointwise("mul", x, x)
    assert_within(square, value * value, (x, value))
    assert not (square.lo[~x.unknown] < 0).any()


def test_a_product_need_not_be_rounded_before_a_sum():
    x, y, z = (torch.randn(COUNT).double() for _ in range(3))
    z = torch.where(z > 0, z, -(x * y).float().double())
    total = INTERVALS.pointwise("add", INTERVALS.pointwise("mul", Interval(x, x), Interval(y, y)), Interval(z, z))
    assert_within(total, (x * y + z).float())
    assert_within(total, x.float() * y.float() + z.float())


def test_division_may_use_a_reciprocal_but_is_exact_by_a_power_of_two():
    x, y = torch.randn(2, COUNT).double()
    assert_within(INTERVALS.pointwise("div", Interval(x, x), Interval(y, y)), x.float() * (1 / y.float()))
    assert INTERVALS.pointwise("div", Interval(x, x), INTERVALS.given(torch.tensor(-8.0).double())).point.all()


@pytest.mark.parametrize("op", ["tanh", "sigmoid", "silu"])
@pytest.mark.parametrize("error", [-(2**-11), 2**-11])
def test_only_fast_math_allows_the_approximate_tanh(op, error):
    x = (torch.randn(COUNT) * 3).double()
    sigmoid = 0.5 + 0.5 * torch.tanh(x / 2) * (1 + error)
    value = {"tanh": torch.tanh(x) * (1 + error), "sigmoid": sigmoid, "silu": x * sigmoid}[op].float()
    assert_within(Intervals(fast_math=True).pointwise(op, Interval(x, x)), value)
    with pytest.raises(AssertionError):
        assert_within(INTERVALS.pointwise(op, Interval(x, x)), value)


@pytest.mark.parametrize(("dtype", "kind"), list(itertools.product(DTYPES.values(), ("float", "int"))), ids=str)
def test_casts(dtype, kind):
    x, value = draw(kind)
    wide = value.double() if kind == "float" else value
    assert_within(INTERVALS.cast(x, dtype), round_to(wide, dtype), (x, value))


@pytest.mark.parametrize("size", [2, 16, 96])
@pytest.mark.parametrize("kind", ["float", "int"])
@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions_in_any_order(op, kind, size):
    if kind == "int" and op in ("mean", "logsumexp"):
        kind = "float"
    x, value = draw(kind, special=0.5 / size)
    groups = value.split(size)
    combine = {"sum": torch.add, "mean": torch.add, "prod": torch.mul, "logsumexp": torch.logaddexp}
    combine |= {"amax": torch.maximum, "amin": torch.minimum}
    result = INTERVALS.reduce(op, x, size)
    whole = torch.stack(groups[:-1])[:, torch.randperm(size)]
    folded = whole[:, 0]
    for column in whole.T[1:]:
        folded = combine[op](folded, column)
    folded = torch.cat((folded / size if op == "mean" else folded, getattr(torch, op)(groups[-1], 0)[None]))
    assert_within(result, folded)


def test_sums_of_small_integers_are_exact():
    x = torch.randint(-999, 999, (256,)).double() / 8
    assert INTERVALS.reduce("sum", Interval(x, x), 128).point.all()
    x[0] = 2.0**24
    assert INTERVALS.reduce("sum", Interval(x, x), 128).point.tolist() == [False, True]


def test_tables():
    table = torch.randn(4, 3).double()
    (i, row), (j, column) = draw("int"), draw("int")
    assert_within(INTERVALS.lookup(table, [i, j]), Float64().lookup(table, [row, column]), (i, row), (j, column))


def test_lowest_bit():
    x = torch.tensor([0, 1, -6, 0.375, 2**40 + 4, 1024], dtype=torch.float64)
    assert lowest_bit(x).tolist() == [math.inf, 1, 2, 0.125, 4, 1024]
