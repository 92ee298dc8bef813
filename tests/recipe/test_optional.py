"""`default` and `layout` on an input, and `scatter` on an output."""

import inspect
import json
import math

import pytest

from gemmforge.build.remarks import remarks_on
from gemmforge.package.module import render_module
from gemmforge.recipe import serial
from gemmforge.recipe.signature import signature_of
from gemmforge.runtime.codec import decode, encode
from gemmforge.runtime.signature import Signature
from tests.support.recipe_text import MINIMAL, OPERANDS, assert_refused, load

EVERYTHING = f"""{OPERANDS}\
inputs:
  low: {{shape: [n], dtype: f32, default: -.inf}}
  slot: {{shape: [m], dtype: i64}}
  c: {{shape: [m, n], dtype: bf16, layout: col, default: 0}}
  count: {{dtype: int, default: -9223372036854775807}}
epilogue: |
  q = maximum(acc, low) + c * count
  k = acc
outputs: {{q: bf16, k: {{dtype: bf16, scatter: slot}}}}
"""


@pytest.mark.parametrize(
    ("dtype", "written", "default"),
    [
        *[("f32", text, 1.0) for text in ("1", "1.", "'+1.0'", "10e-1", "true")],
        *[("bf16", text, -math.inf) for text in ("-inf", "-.Inf")],
        ("f32", "1e-6", 1e-6),
        ("i32", "-1_000", -1000),
        ("i64", "1e3", 1000),
        ("bool", "False", 0),
    ],
)
def test_a_default_as_people_type_it(dtype, written, default):
    (item,) = load(f"{MINIMAL}inputs: {{x: {{shape: [n], dtype: {dtype}, default: {written}}}}}").inputs
    assert repr(item.default) == repr(default)


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ("shape: [any], dtype: f32, default: ‸0", "a table cannot have a default"),
        ("shape: [n], dtype: f32, default: ‸None", "is not a number"),
        ("shape: [n], dtype: f32, default: ‸.nan", "is not a number"),
        ("shape: [n], dtype: f32, default: ‸1e39", "outside the range of f32"),
        ("shape: [n], dtype: i8, default: ‸128", "from -128 to 127"),
        ("shape: [n], dtype: bool, default: ‸2", "from 0 to 1"),
        ("dtype: int, default: ‸0.5", "whole number"),
        ("dtype: int, default: ‸-inf", "whole number"),
        ("dtype: int, default: ‸9223372036854775808", "to 9223372036854775807"),
        ("dtype: float, default: 1, ‸layout: col", "unknown key"),
        ("shape: [n], dtype: f32, layout: ‸col", "both m and n"),
    ],
)
def test_a_bad_input(keys, phrase):
    assert_refused(f"{MINIMAL}inputs: {{x: {{{keys}}}}}", phrase)


@pytest.mark.parametrize(
    ("slot", "name", "value", "phrase"),
    [
        ("{shape: [m], dtype: i64}", "slots", "acc", 'Did you mean "slot"'),
        ("{shape: [n], dtype: i64}", "slot", "acc", "i32 or i64 for each row"),
        ("{shape: [m], dtype: f32}", "slot", "acc", "i32 or i64 for each row"),
        ("int", "slot", "acc", "i32 or i64 for each row"),
        ("{shape: [m], dtype: i64, default: 0}", "slot", "acc", "every row to one place"),
        ("{shape: [m], dtype: i64}", "slot", "sum(acc, g)", "reduced along m"),
    ],
)
def test_a_bad_scatter(slot, name, value, phrase):
    declared = f"{OPERANDS}inputs: {{slot: {slot}}}\ngroups: {{g: {{axis: m, size: 2}}}}\nepilogue: out = {value}\n"
    assert_refused(f"{declared}outputs: {{out: {{dtype: f32, scatter: ‸{name}}}}}", phrase)


def test_each_key_is_stored_and_changes_the_fingerprint():
    recipe = load(EVERYTHING)
    stored = serial.from_json(json.loads(json.dumps(serial.to_json(recipe), allow_nan=False)))
    assert (stored.inputs, stored.outputs) == (recipe.inputs, recipe.outputs)
    signature = signature_of(recipe)
    assert decode(Signature, json.loads(json.dumps(encode(signature), allow_nan=False))) == signature
    others = [EVERYTHING.replace(key, "") for key in (", default: 0", ", layout: col", ", scatter: slot", "-.")]
    assert len({serial.fingerprint(each) for each in (recipe, *map(load, others))}) == 5


def test_only_trailing_inputs_may_be_left_out():
    recipe = load(EVERYTHING)
    signature = signature_of(recipe)
    assert str(signature.for_inspect()) == "(a, b, low, slot, c=None, count=None, *, out=None)"
    text = render_module("kernels", "1", [signature], modules=())
    scope = {}
    exec("from __future__ import annotations\n" + text[text.index("def kernel(") : text.index("kernel.pack_a")], scope)
    parameters = inspect.signature(scope["kernel"]).parameters.values()
    assert [each.name for each in parameters if each.default is None] == ["c", "count", "out"]
    assert not remarks_on([recipe])
