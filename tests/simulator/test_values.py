"""Arithmetic, conversions and reductions follow Triton, and not Python or numpy."""

import math

import pytest
import torch

from gemmforge.simulator import SimulationError
from tests.support.gluon_snippets import evaluate, run_body

NAN, INF = math.nan, math.inf


def floats(*values):
    return torch.tensor(values, dtype=torch.float32)


def ints(*values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype)


def same(actual, expected):
    torch.testing.assert_close(actual.double(), torch.as_tensor(expected).double(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x // 2", [-3, 3, 2**29, 0]),
        ("x % 2", [-1, 1, 0, 0]),
        ("x % -4", [-3, 3, 0, 0]),
        ("x * 4", [-28, 28, 0, 0]),
        ("x.to(gl.int64) * 4", [-28, 28, 2**32, 0]),
        ("x * gl.full([4], 4, gl.int64, L)", [-28, 28, 2**32, 0]),
        ("x >> 1", [-4, 3, 2**29, 0]),
        ("x.to(gl.uint32) >> 1", [2**31 - 4, 3, 2**29, 0]),
        ("x.to(gl.int8)", [-7, 7, 0, 0]),
        ("x < gl.full([4], 1, gl.uint32, L)", [0, 0, 0, 1]),
        ("~(x > 0) & (x != 0)", [1, 0, 0, 0]),
        ("gl.cdiv(x, 4)", [-1, 2, 2**28, 0]),
        ("10 - x", [17, 3, 10 - 2**30, 10]),
        ("gl.cumsum(x, 0)", [-7, 0, 2**30, 2**30]),
    ],
)
def test_integers(expression, expected):
    assert evaluate(expression, torch.int64, x=ints(-7, 7, 2**30, 0)).tolist() == expected


def test_assigned_numbers_and_loop_counters_have_32_bits_but_constants_do_not():
    out = torch.zeros(4, dtype=torch.int64)
    body = """
        number = 1 << 30
        CONSTANT: gl.constexpr = 1 << 30
        gl.store(out, number * 4)
        gl.store(out + 1, CONSTANT * 4)
        for k in range(-3, -2):
            gl.store(out + 2, k // 2)
        for j in gl.static_range(-3, -2):
            gl.store(out + 3, j // 2)
    """
    run_body(body, out=out)
    assert out.tolist() == [0, 2**32, -1, -2]


def test_a_constant_that_does_not_fit_is_refused():
    with pytest.raises(SimulationError, match="out of range"):
        evaluate("x + 2**40", x=ints(1))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x + 16777216.0 - 16777216.0", 256),
        ("x.to(gl.bfloat16) + 1.0", 256),
        ("x.to(gl.bfloat16) + x", 513),
        ("x.to(gl.int32) / 2", 128.5),
        ("x.to(gl.int32) * 0.5", 128.5),
        ("514 / x", 2),
        ("x.to(gl.int32, bitcast=True) & 0xFFFF", 0x8000),
        ("gl.fma(x, 65537.0, -16843008.0)", 1),
    ],
)
def test_floats(expression, expected):
    same(evaluate(expression, x=floats(257)), [expected])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_narrowing_rounds_to_nearest_even(dtype):
    bits = torch.finfo(dtype).bits
    every = torch.arange(2**bits).to(torch.uint8 if bits == 8 else torch.int16).view(dtype)
    same(evaluate("x", x=every), every.float())
    ordered = every.float().nan_to_num(0, 0, 0).sort().values
    halfway = ordered / 2 + ordered.roll(1) / 2
    for x in (ordered, halfway, halfway.nextafter(floats(INF)), halfway.nextafter(floats(-INF))):
        same(evaluate("x", dtype, x=x).float(), x.to(dtype).float())


def test_fp8_saturates():
    x = floats(465, -1e6, INF, NAN)
    same(evaluate("x.to(gl.float8e4nv)", x=x), [448, -448, 448, NAN])
    same(evaluate("x.to(gl.float8e5)", x=x), [448, -57344, 57344, NAN])


def test_floats_truncate_to_integers_and_only_32_bits_saturate():
    x = floats(-2.9, 2.9, 1e20, NAN)
    assert evaluate("x", torch.int32, x=x).tolist() == [-2, 2, 2**31 - 1, 0]
    assert evaluate("x", torch.int8, x=x).tolist() == [-2, 2, 0x5B, 0x5B]


def test_nan_passes_only_on_request():
    x = floats(NAN, 1, -1, 0)
    same(evaluate("gl.maximum(x, 0.0)", x=x), [0, 1, 0, 0])
    same(evaluate("gl.minimum(0.0, x, propagate_nan=tl.PropagateNan.ALL)", x=x), [NAN, 0, -1, 0])
    same(evaluate("gl.max(x, 0)", x=x), [1] * 4)


def test_reductions_and_shapes():
    x = floats(*range(1, 9))
    helpers = "@gluon.jit\ndef times(a, b):\n    return a * b"
    products = "gl.reduce(x.reshape([2, 4]), 1, times)[:, None].broadcast_to([2, 4]).reshape([8])"
    same(evaluate(products, helpers=helpers, x=x), [24] * 4 + [1680] * 4)
    same(evaluate("(gl.sum(x.reshape(2, 4), 0, True) + gl.zeros([2, 4], gl.float32)).ravel()", x=x), [6, 8, 10, 12] * 2)
    same(evaluate("gl.join(*x.reshape([2, 4]).permute([1, 0]).split()).reshape([8])", x=x), [1, 5, 2, 6, 3, 7, 4, 8])


@pytest.mark.parametrize("name", ["gl.exp", "gl.log2", "gl.rsqrt", "gl.erf", "libdevice.tanh", "libdevice.log1p"])
def test_maths(name):
    x = floats(0.25, 1, 3, 20)
    torch.testing.assert_close(evaluate(f"{name}(x)", x=x), getattr(torch, name.split(".")[1])(x), rtol=3e-7, atol=0)


@pytest.mark.parametrize(
    ("instruction", "result", "x", "expected"),
    [
        ("ex2.approx.f32 $0, $1;", "float32", -130, 2**-130),
        ("ex2.approx.ftz.f32 $0, $1;", "float32", -130, 0),
        ("rcp.approx.ftz.f32 $0, $1;", "float32", 2**-127, INF),
        ("div.full.f32 $0, 0f40400000, $1;", "float32", 4, 0.75),
        ("cvt.rni.f32.f32 $0, $1;", "float32", 2.5, 2),
        ("cvt.rni.sat.s8.f32 $0, $1;", "int32", 300, 127),
        ("cvt.rni.s32.f32 $0, $1;", "int32", NAN, 0),
        ("griddepcontrol.wait; mov.u32 $0, 7;", "int32", 0, 7),
    ],
)
def test_inline_ptx(instruction, result, x, expected):
    call = f"gl.inline_asm_elementwise({instruction!r}, '=r,f', [x], gl.{result}, True, 1)"
    same(evaluate(call, x=floats(x)), [expected])


@pytest.mark.parametrize(
    ("expression", "problem"),
    [
        ("gl.inline_asm_elementwise('brev.b32 $0, $1;', '=r,r', [x], gl.int32, True, 1)", "no PTX instruction"),
        ("gl.histogram(x, 4)", "does not have Gluon's 'histogram'"),
        ("gl.multiple_of(x, 8)", "multiple of 8"),
        ("gl.max_contiguous(x, 4)", "consecutive"),
        ("gl.max_constancy(x, 2)", "equal"),
        ("x + x[:, None]", "ranks differ"),
    ],
)
def test_what_is_unknown_or_untrue_is_an_error(expression, problem):
    with pytest.raises(SimulationError, match=problem):
        evaluate(expression, x=ints(4, 5, 8, 9))


def test_true_hints_pass():
    assert evaluate("gl.max_contiguous(gl.multiple_of(x, 4), 2)", x=ints(4, 5, 8, 9)).tolist() == [4, 5, 8, 9]
