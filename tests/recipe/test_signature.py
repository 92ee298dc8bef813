import json

import pytest
import torch

from gemmforge.recipe.load import recipes_from_text
from gemmforge.recipe.signature import signature_of
from gemmforge.runtime.codec import decode, encode
from gemmforge.runtime.shapes import Sizes
from gemmforge.runtime.signature import Signature

GROUPS = {
    "pair": {"axis": "n", "size": 2},
    "half": {"axis": "n", "size": 2, "order": "chunked"},
    "block": {"axis": "n", "size": 32},
    "rows": {"axis": "m", "size": 16},
}
FP8 = {"dtype": "e4m3", "scale": {"dtype": "f32", "block": [1, 128]}}
U4 = {"dtype": "u4", "scale": {"dtype": "bf16", "block": [1, 128]}, "zero": True}
BIAS = {"inputs": {"bias": {"shape": ["e", "n"], "dtype": "f32"}}, "epilogue": "out = acc + bias"}


def signature(**keys):
    text = json.dumps({"name": "f", "a": "bf16", "b": "bf16", "outputs": {"out": "f32"}} | keys)
    return signature_of(recipes_from_text(text)[0])


@pytest.mark.parametrize(
    ("keys", "shapes"),
    [
        ({}, {"a": (48, 320), "b": (80, 320), "out": (48, 80)}),
        ({"layout": "tn"}, {"a": (320, 48), "b": (320, 80)}),
        ({"problem": "batched", **BIAS}, {"a": (3, 48, 320), "b": (3, 80, 320), "bias": (3, 80), "out": (3, 48, 80)}),
        ({"problem": "ragged_m"}, {"a": (48, 320), "b": (3, 80, 320), "offsets": (3,), "out": (48, 80)}),
        ({"problem": "ragged_k"}, {"a": (320, 48), "b": (320, 80), "offsets": (3,), "out": (3, 48, 80)}),
        ({"gather": True, "scatter": True}, {"a": (7, 320), "gather": (48,), "scatter": (48,), "out": (99, 80)}),
        ({"a": FP8, "b": FP8}, {"a_scale": (48, 3), "b_scale": (80, 3)}),
        ({"b": U4}, {"b": (80, 160), "b_scale": (80, 3), "b_zero": (80, 3)}),
        ({"b": {"dtype": "bf16", "transform": "ldmatrix"}}, {"b": (5, 20, 16, 16)}),
        ({"a": {"dtype": "i8", "transform": 1}, "b": "i8"}, {"a": (3, 10, 16, 32)}),
        (
            {
                "groups": GROUPS,
                "epilogue": "x, y = split(acc, pair)\npeak = amax(x, block)\n"
                "sums = sum(acc, rows)\nwide = join(acc, acc, pair)",
                "outputs": {"y": "e2m1", "peak": "e8m0", "sums": "f32", "wide": "f16"},
            },
            {"y": (48, 20), "peak": (48, 2), "sums": (3, 80), "wide": (48, 160)},
        ),
    ],
)
def test_shapes(keys, shapes):
    found, sizes = signature(**keys), Sizes(48, 80, 320, 3, gathered=7, scattered=99)
    assert {spec.name: spec.shape(sizes) for spec in found.arguments + found.outputs}.items() >= shapes.items()
    values, outs = [spec.allocate(sizes, "meta") for spec in found.arguments], found.allocate(sizes, "meta")
    read = found.check(values, outs)
    assert (read.m, read.n, read.k, read.e) == (48, 80, 320, 1 if found.problem == "dense" else 3)
    assert decode(Signature, json.loads(json.dumps(encode(found)))) == found


def test_refusals_name_the_argument_and_the_rule():
    inputs = {"bias": {"shape": ["n"], "dtype": "f32"}, "table": {"shape": ["any", 4], "dtype": "f32"}, "s": "float"}
    epilogue = "x, y = split(acc + bias, pair)\nout = x * s + table[row(y), 0]"
    found = signature(b=U4, inputs=inputs, groups=GROUPS, epilogue=epilogue)
    good = {spec.name: 1.0 if spec.is_number else spec.allocate(Sizes(4, 6, 256), "cpu") for spec in found.arguments}
    found.check(found.bind((), good | {"table": torch.empty(9, 4), "s": 2})[0])
    for changes, error, message in [
        ({"a": good["a"].half()}, TypeError, "`a` must have dtype torch.bfloat16, got torch.float16"),
        ({"a": good["a"][0, 0]}, ValueError, "`a` must be 2-D"),
        ({"a": good["a"][:, :128]}, ValueError, r"`b` must have shape \[N, K/2\] = \[6, 64\], got \[6, 128\]"),
        ({"b": good["b"][:5]}, ValueError, "N must be a multiple of 2"),
        ({"bias": good["bias"][None]}, ValueError, r"`bias` must have shape \[N\]"),
        ({"bias": good["bias"].to("meta")}, ValueError, "`bias` is on device meta"),
        ({"bias": good["bias"].to_sparse()}, TypeError, "dense"),
        ({"bias": None}, TypeError, "`bias` must be a tensor"),
        ({"table": torch.empty(9, 5)}, ValueError, r"\[any, 4\]"),
        ({"s": torch.tensor(1.0)}, TypeError, "`s` must be a Python number"),
        ({"b_scale": good["b_scale"].T}, ValueError, r"`b_scale` must have shape \[N, K/128\]"),
        ({"out": torch.empty(4, 6)}, ValueError, r"`out` must have shape \[M, N/2\]"),
        ({"out": (torch.empty(4, 3),) * 2}, TypeError, "one tensor"),
        ({"bais": 1}, TypeError, "unexpected argument 'bais'"),
    ]:
        with pytest.raises(error, match=message):
            values, out = found.bind((), good | changes)
            found.check(values, found.given_outputs(out))
    for args, kwargs, message in [
        (range(6), {}, "takes 5"),
        ([0], good, "multiple"),
        (range(5), {}, "b_scale, b_zero"),
    ]:
        with pytest.raises(TypeError, match=message):
            found.bind(args, kwargs)


def test_leading_dimensions_need_plain_rows():
    assert signature().leading and signature(layout="nn").leading
    grouped = {"groups": GROUPS, "epilogue": "out = acc / amax(acc, rows)"}
    assert not any(signature(**keys).leading for keys in (grouped, {"layout": "tn"}, {"problem": "ragged_m"}))
    scaled, sizes = signature(a=FP8, b=FP8), Sizes(6, 8, 128, leading=(2, 3))
    a, b, a_scale, b_scale = (spec.allocate(sizes, "meta") for spec in scaled.arguments)
    assert scaled.check((a, b, a_scale, b_scale)) == scaled.check((a, b, a_scale.view(6, 1), b_scale)) == sizes


@pytest.mark.parametrize(
    ("width", "epilogue", "allowed"),
    [
        ("n", "out = acc + c", True),
        ("n", "y = acc + c; out = y / amax(y, block)", True),
        ("n/2", "x, y = split(acc, half); out = x * y + c", True),
        ("2*n", "x, y = split(c, half); out = join(acc * y, acc * x, half)", True),
        ("2*n", "x, y = split(c, half); out = join(acc * x, acc * y, pair)", False),
        ("n", "x, y = split(acc + c, pair); out = join(x, y, half)", False),
        ("n", "x, y = split(c, pair); out = acc + c + join(x, y, half)", False),
        ("n", "out = acc + amax(c, block)", False),
        ("n", "x, y = split(acc + c, pair); out = x", False),
    ],
)
def test_in_place_only_where_an_element_is_read_at_its_own_place(width, epilogue, allowed):
    inputs = {"c": {"shape": ["m", width], "dtype": "f32"}}
    found = signature(inputs=inputs, groups=GROUPS, epilogue=epilogue.replace("; ", "\n"))
    assert found.outputs[0].in_place == ("c",) * allowed


@pytest.mark.parametrize("keys", [{"scatter": True}, {"outputs": {"out": "bf16"}}, {"problem": "batched"}])
def test_in_place_needs_the_same_rows_and_dtype(keys):
    inputs = {"c": {"shape": ["m", "n"], "dtype": "f32"}}
    assert not signature(inputs=inputs, epilogue="out = acc + c", **keys).outputs[0].in_place
