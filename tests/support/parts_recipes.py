"""Recipes of several weights or products: each way in which they can meet, be stored, and reach the MMA."""

import functools

from tests.support.inline import group, inline, scaled, tensor
from tests.support.operand_recipes import BLOCKWISE, MXFP4, MXFP8, W4A16, tiled

_APART = {
    "parts": ["wq", "wk", "wv"],
    "epilogue": "q, k, v = parts(acc * 0.5); q = q + bias + col(q); v = v * row(v)",
    "inputs": {"bias": tensor("bf16", "wq") | {"default": 1}},
    "outputs": {"q": "bf16", "k": "bf16", "v": "f32"},
}
_GATED = {"parts": ["gate", "up"], "epilogue": "gate, up = parts(acc); out = relu(gate) * up + gate"}
# Two that meet beside one that does not, and a result as wide as all three.
_MIXED = {
    "parts": ["x", "y", "z"],
    "epilogue": "whole = acc + bias + col(acc); x, y, z = parts(whole); "
    "pair = x - z * c; few = sum(y, g); peak = amax(whole, g)",
    "inputs": {"bias": tensor("f32", "n"), "c": tensor("bf16", "m", "z")},
    "groups": {"g": group("n", 8)},
    "outputs": {"whole": "bf16", "pair": "bf16", "few": "f32", "peak": "f32"},
}
_SLOTS = {"slot": tensor("i32", "m"), "bias": tensor("bf16", "e", "wq")}
_CACHED = {"q": "bf16", "k": {"dtype": "bf16", "scatter": "slot"}, "v": {"dtype": "f32", "scatter": "slot"}}

_KEYS = {
    "parts_apart": _APART,
    "parts_gated": _GATED,
    "parts_mixed": _MIXED,
    "parts_whole": {
        "parts": ["w0", "w1", "w2", "w3"],
        "layout": "nn",
        "outputs": {"out": {"dtype": "f16", "layout": "col"}},
    },
    "parts_three": {"parts": ["x", "y", "z"], "epilogue": "x, y, z = parts(acc); out = x * y - z", "layout": "tt"},
    "parts_unused": {"parts": ["x", "y", "z"], "epilogue": "_, out, _ = parts(acc + col(acc))"},
    "parts_chunked": {
        "parts": ["x", "y"],
        "epilogue": "x, other = parts(acc); lo, hi = split(x, halves); out = lo - hi * col(hi)",
        "groups": {"halves": group("n", 2, "chunked")},
        "outputs": {"out": "bf16", "other": "bf16"},
    },
    "parts_experts": _APART | {"problem": "ragged_m", "gather": True, "inputs": _SLOTS, "outputs": _CACHED},
    "parts_routed": _MIXED | {"problem": "ragged_m", "scatter": True},
    "parts_batched": _APART | {"problem": "batched"},
    "parts_ragged_k": _MIXED | {"problem": "ragged_k"},
    "parts_blockwise": _MIXED | BLOCKWISE,
    "parts_w4a16": _APART | W4A16,
    "parts_mxfp4": _GATED | {"b": MXFP4, "problem": "ragged_m"},
    "parts_mxfp8": _MIXED | {"a": MXFP8, "b": scaled("e4m3", "e8m0", 1, 32)},
    "parts_tiled": _APART | {"a": "f16", "b": tiled("f16", "inter_warp")},
}


def with_parts(parts, b="bf16", **keys):
    return inline(b=({"dtype": b} if isinstance(b, str) else b) | {"parts": parts}, **keys)


@functools.cache
def parts_recipes():
    return {name: with_parts(name=name, **keys) for name, keys in _KEYS.items()}


@functools.cache
def terms_recipes():
    halves = {"epilogue": "x, y = split(acc, g); out = x - y", "groups": {"g": group("n", 2, "chunked")}}
    return {
        "terms_two": inline(name="terms_two", terms=2),
        "terms_three": inline(name="terms_three", terms=3, layout="tn", a="f16", **halves),
        "terms_batched": inline(name="terms_batched", terms=2, layout="nn", problem="batched"),
        "terms_parts": with_parts(name="terms_parts", terms=3, **_MIXED),
        "terms_experts": with_parts(name="terms_experts", terms=2, problem="ragged_m", **_APART),
    }
