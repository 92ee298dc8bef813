from math import inf, nan

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional as F

from gemmforge.epilogue.ops import POINTWISE
from gemmforge.oracle import maths, reference_function
from tests.support.inline import group, inline, tensor


def bf16(values):
    return torch.as_tensor(values).to(torch.bfloat16)


def i32(*values):
    return torch.tensor(values, dtype=torch.int32)


def on_rows(recipe, rows, **inputs):
    """With the product equal to `rows`."""
    return reference_function(recipe)(bf16(rows), bf16(torch.eye(len(rows[0]))), **inputs).tolist()


def test_every_operation_has_a_meaning():
    assert set(maths.POINTWISE) == set(POINTWISE)


@pytest.mark.parametrize("op", ["silu", "softplus", "gelu", "gelu_tanh", "relu"])
def test_activations_are_pytorchs(op):
    x = torch.cat((torch.linspace(-30, 30, 601), torch.tensor([nan, 3e38, -3e38]))).double()
    wanted = F.gelu(x, approximate="tanh") if op == "gelu_tanh" else getattr(F, op)(x)
    torch.testing.assert_close(maths.POINTWISE[op](x), wanted, rtol=1e-9, atol=1e-14, equal_nan=True)


@pytest.mark.parametrize(
    ("epilogue", "wanted"),
    [
        ("out = amax(acc, g)", [-1, -5]),
        ("out = amin(-acc, g)", [1, 5]),
        ("out = mean(acc, g)", [-2.5, -5.5]),
        ("out = prod(acc, g)", [24, 30]),
        ("out = acc - sum(acc, g)", [9, 8, 7, 6, 6, 5]),
        ("out = sum(col(acc), g) + col(sum(acc, g))", [6, 10]),
        ("x, y = split(acc, pair); out = x * 10 + y", [-12, -34, -56]),
        ("x, y = split(acc, halves); out = x * 10 + y", [-14, -25, -36]),
        ("x, y = split(acc, pair); out = join(x, y, halves)", [-1, -3, -5, -2, -4, -6]),
        ("x, y = split(acc, halves); out = join(x, 7, pair)", [-1, 7, -2, 7, -3, 7]),
        ("i = cast(acc, i32); out = i // 4 * 10 + i % 4", [-7, -8, -9, -10, -17, -18]),
        ("i = cast(acc, i32); out = 7 // (i + 1) + 7 % (i + 1)", [0, -7, -5, -5, -3, -5]),
        ("out = round(acc / 2)", [0, -1, -2, -2, -2, -3]),
    ],
)
def test_fixed_values(epilogue, wanted):
    groups = {"g": group("n", 4), "pair": group("n", 2), "halves": group("n", 2, "chunked")}
    assert on_rows(inline(epilogue, groups=groups), [[-1, -2, -3, -4, -5, -6]]) == [wanted]


def test_groups_of_rows_and_inputs_by_group():
    inputs = {"x": tensor("f32", "m/g")}
    recipe = inline("out = acc + sum(acc, g) * x + row(acc)", groups={"g": group("m", 2)}, inputs=inputs)
    assert on_rows(recipe, [[1], [2], [4]], x=torch.tensor([10.0, 100])) == [[31], [33], [406]]


def test_tables_read_zero_outside():
    recipe = inline("out = t[row(acc), col(acc) - 1]", inputs={"t": tensor("f32", "any", 2)})
    assert on_rows(recipe, [[0] * 4] * 2, t=torch.tensor([[inf, 2]])) == [[0, inf, 2, 0], [0, 0, 0, 0]]


def test_leading_dimensions_and_column_major_outputs():
    recipe = inline(
        "out = acc + x", inputs={"x": tensor("f32", "m")}, outputs={"out": {"dtype": "f32", "layout": "col"}}
    )
    a, b, x = bf16(torch.arange(24).view(2, 3, 4)), bf16(torch.ones(5, 4)), torch.arange(6.0).view(2, 3)
    out = reference_function(recipe)(a, b, x)
    assert torch.equal(out, a.float() @ b.float().T + x[..., None]) and out.stride() == (3, 1, 6)


def test_empty_problems_and_accumulation_in_place():
    function = reference_function(inline("out = acc + c", inputs={"c": tensor("f32", "m", "n")}))
    assert function(bf16(torch.ones(0, 4)), bf16(torch.ones(3, 4)), torch.ones(0, 3)).shape == (0, 3)
    c = torch.full((2, 3), 5.0)
    assert torch.equal(function(bf16(torch.ones(2, 0)), bf16(torch.ones(3, 0)), c), c)
    assert function(bf16(torch.ones(2, 4)), bf16(torch.ones(3, 4)), c, out=c) is c and (c == 9).all()
    with pytest.raises(TypeError, match="`a` must have dtype"):
        function(torch.ones(2, 4), bf16(torch.ones(3, 4)), c)


def test_routing():
    inputs = {"bias": tensor("f32", "e", "n")}
    recipe = inline("out = acc + bias + row(acc) / 8", problem="ragged_m", gather=True, scatter=True, inputs=inputs)
    a, b, bias = bf16([[1], [2], [3]]), bf16([[[10]], [[20]], [[30]]]), torch.tensor([[100.0], [200], [300]])
    routing = {"offsets": i32(2, 2, 4), "gather": i32(2, 7, 0, 1, 1), "scatter": i32(3, 0, 5, 9, 1)}
    out = reference_function(recipe)(a, b, bias, **routing, out=torch.full((6, 1), -1.0))
    assert out.flatten().tolist() == [100.125, -1, -1, 130, -1, 330.25]


def test_ranges_of_k_with_offsets_out_of_order():
    function = reference_function(inline(problem="ragged_k"))
    out = function(bf16([[1], [2], [4], [8]]), bf16([[1]] * 4), offsets=i32(2, 1, 3, 9))
    assert out.flatten().tolist() == [3, 0, 4, 8]


def test_negated_freed_and_fake_tensors():
    reference, ones = reference_function(inline()), torch.ones(8, 16).bfloat16()
    assert (reference(torch._neg_view(ones), ones, out=torch._neg_view(torch.zeros(8, 8))) == -16).all()
    with FakeTensorMode() as mode:
        assert reference(mode.from_tensor(ones), mode.from_tensor(ones)).shape == (8, 8)
    freed = ones.clone()[4:]
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="no memory behind it"):
        reference(freed, ones)
