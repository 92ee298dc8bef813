"""Where a last bit decides an integer or a comparison, the reference, the kernel and exact arithmetic agree."""

import math
import random
from fractions import Fraction

import pytest
import torch
from torch.nn import functional as F

from gemmforge.oracle import reference_function
from gemmforge.plan.candidates import fallback_chains
from gemmforge.plan.epilogue.arithmetic import PointwiseBuilder
from gemmforge.plan.epilogue.lower import lower
from gemmforge.simulator import simulated_function
from gemmforge.targets import TARGETS
from gemmforge.verify import check_call
from tests.support.handwritten import catalogue
from tests.support.inline import group, inline, tensor

HOPPER = TARGETS["sm_90a"]
pytestmark = pytest.mark.filterwarnings("ignore:.*slower path")


def simulated(recipe):
    return simulated_function(recipe, fallback_chains(recipe, HOPPER, "gluon")[-1][0])


def operands(column, width=8):
    """Each column of their product is `column`, whole numbers of up to 16 bits."""
    column = torch.tensor(column)
    a = torch.stack((column // 256 * 256, column % 256), 1)
    return F.pad(a, (0, 6)).bfloat16(), F.pad(torch.ones(width, 2), (0, 6)).bfloat16()


def both(recipe, column, *inputs, width=8):
    """The first column of each output, which the reference, the simulator and the verifier must agree on."""
    given = (*operands(column, width), *inputs)
    wanted, found = (function(*given) for function in (reference_function(recipe), simulated(recipe)))
    verdict = check_call(
        recipe, dict(zip(["a", "b", *(item.name for item in recipe.inputs)], given, strict=True)), found
    )
    assert not verdict.failures, verdict
    wanted, found = ([out[:, 0].tolist() for out in (x if isinstance(x, tuple) else [x])] for x in (wanted, found))
    assert found == wanted, recipe.text
    return found


@pytest.mark.parametrize("seed", range(8))
def test_quotients(seed):
    draw = random.Random(seed)
    divisor, edge = draw.randrange(3, 200) * draw.choice((2, -2)), draw.randrange(1, 30)
    spelling = (str(divisor), "number", "by_row", "amax(by_element, g)")[seed % 4]
    forms = {"floor(q)": math.floor, "ceil(q)": math.ceil, "round(q)": round, "q": round}
    forms |= {f"q >= {edge}": lambda q: q >= edge, f"2 * q == {edge}": lambda q: 2 * q == edge}
    recipe = inline(
        "; ".join([f"q = acc / {spelling}", *(f"x{at} = {form}" for at, form in enumerate(forms))]),
        inputs={"number": "float", "by_row": tensor("i32", "m"), "by_element": tensor("f32", "m", "n")},
        groups={"g": group("n", 8)},
        outputs={f"x{at}": "i32" for at in range(len(forms))},
    )
    column = [divisor // 2 * halves + nudge for halves in range(-60, 61) for nudge in (0, draw.choice((-1, 1)))]
    divisors = torch.full((len(column), 8), divisor)
    found = both(recipe, column, divisor, divisors[:, 0].int(), divisors.float())
    assert found == [[exact(Fraction(x, divisor)) for x in column] for exact in forms.values()]


def test_a_coordinate_a_mean_and_a_scale_that_rounds_up():
    recipe = inline("out = floor(row(acc) / 41)", outputs={"out": "i32"})
    assert both(recipe, [0] * 128) == [[row // 41 for row in range(128)]]
    recipe = inline("out = floor(mean(acc, g))", groups={"g": group("n", 64)}, outputs={"out": "i32"})
    assert both(recipe, list(range(64)), width=41) == [list(range(64))]
    assert both(inline("out = cast(acc / 41, e8m0)"), [41, 82, 83]) == [[1, 2, 4]]


def test_a_quotient_keeps_its_zeros_and_infinities():
    recipe = inline("q = acc / y; out = where(q > 1, 7, 1 / q)", inputs={"y": tensor("f32", "m")})
    y = torch.tensor([-1, 0, 0, -math.inf, 2.0**127, 0.25])
    assert both(recipe, [0, 1, -1, 1, 2, -1], y) == [[-math.inf, 7, 0, -math.inf, 2.0**126, -0.25]]


def test_the_verifier_sees_a_quotient_that_is_not_exact(monkeypatch):
    monkeypatch.setattr(PointwiseBuilder, "apply_exactly", PointwiseBuilder.apply)
    recipe, (a, b) = inline("out = floor(acc / 7)", outputs={"out": "i32"}), operands([-21])
    assert "is -4, must be -3" in str(check_call(recipe, {"a": a, "b": b}, simulated(recipe)(a, b)))


def test_in_the_catalogue_only_the_scale_of_mxfp8_and_a_temperature_pay_for_it():
    refined = [each.name for each in catalogue() if any(value.op == "fma" for value in lower(each, HOPPER).values)]
    assert refined == ["quant_mxfp8", "sample"]


def test_literals_and_python_numbers_are_f32():
    inputs = {"p": tensor("f32", "m"), "alpha": "float"}
    outputs = dict.fromkeys("xyz", "f32")
    recipe = inline(
        "x = where(p == 0.1, acc, -1); y = acc * (p >= alpha); z = acc * (p - 0.1)", inputs=inputs, outputs=outputs
    )
    assert both(recipe, [5], torch.tensor([0.1]), 0.100000002) == [[5], [5], [0]]


@pytest.mark.parametrize(
    ("epilogue", "exact"),
    [
        ("out = 3 ** k", lambda k: 3**k),
        ("out = k ** (k // 2)", lambda k: k ** (k // 2)),
        ("out = cast((-3) ** k + k, i64) % 1000", lambda k: ((-3) ** k + k) % 1000),
        ("out = 3 ** k == 43046720", lambda k: 0),
        ("out = (-1) ** (k + 100) * 3 ** k", lambda k: (-3) ** k),
        ("out = sum(3 ** k, g)", lambda k: 2 * 3**k),
        ("x, y = split(3 ** k, g); out = join(x + y, y, g)", lambda k: 2 * 3**k),
        ("out = 3 ** k + amax(3 ** k, g)", lambda k: 2 * 3**k),
    ],
)
def test_powers_of_integers(epilogue, exact):
    recipe = inline(f"k = cast(acc, i32); {epilogue}", groups={"g": group("n", 2)}, outputs={"out": "i64"})
    assert both(recipe, list(range(26))) == [[exact(k) for k in range(26)]]


def test_a_negative_power_is_still_a_fraction():
    recipe = inline("x = 2 ** cast(acc, i32); y = x * 8", outputs={"x": "f32", "y": "i32"})
    assert both(recipe, [-2, 3, 80]) == [[0.25, 8, 2.0**80], [2, 64, 2**31 - 1]]
