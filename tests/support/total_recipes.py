"""Recipes that reduce whole rows and columns: each op, each axis, each problem, and each thing that may follow."""

import functools

from tests.support.inline import group, inline, tensor, within

GROUPS = {
    "across": group("n", "all"),
    "down": group("m", "all"),
    "pair": group("n", 2),
    "halves": group("n", 2, "chunked"),
    "runs": within(8),
    "block": group("n", 16),
    "band": group("m", 4),
}
_BY_ROW = {"across": GROUPS["across"]}
_FLOAT_OPS = ("sum", "mean", "amax", "amin", "logsumexp")


def _every_op(axis):
    lines = [f"of_{op} = {op}(acc, {axis})" for op in _FLOAT_OPS]
    lines += [f"of_prod = prod(1 + acc / 512, {axis})", f"count = sum(acc > 0, {axis})"]
    lines += [f"first = argmax(acc, {axis})", f"least = argmin(cast(acc, i32), {axis})"]
    outputs = {f"of_{op}": "f32" for op in (*_FLOAT_OPS, "prod")} | {"count": "i32", "first": "i64", "least": "i32"}
    return {"epilogue": "; ".join(lines), "outputs": outputs}


_ROUTED = {
    "epilogue": "out = acc; norm = sqrt(mean(acc * acc, across)) * gain + row(gain); top = argmax(acc, across)",
    "inputs": {"gain": tensor("bf16", "e", "m"), "slot": tensor("i64", "m")},
    "groups": _BY_ROW,
    "outputs": {"out": "bf16", "norm": "bf16", "top": {"dtype": "i32", "scatter": "slot"}},
}
_NESTED = {
    "epilogue": "rows = sum(acc, across) + shift; peak = amax(abs(rows), down); share = rows / (peak + 1); "
    "bands = rows - mean(rows, band); valid = mean(rows, down) / (1 + sum(shift > 0, down)); best = argmax(rows, down)",
    "inputs": {"shift": tensor("f32", "m") | {"default": 1}},
    "outputs": {"peak": "e4m3", "share": "f32", "bands": "bf16", "valid": "f32", "best": "i64"},
}
_KEYS = {
    "total_rows": _every_op("across"),
    "total_columns": _every_op("down"),
    "total_nested": _NESTED,
    "total_batched": _NESTED | {"problem": "batched"},
    "total_experts": _ROUTED | {"problem": "ragged_m", "gather": True, "scatter": True},
    "total_moved": {
        "epilogue": "s = sum(acc, down); x, y = split(s, halves); p, q = split(s, pair); lo, hi = split(s, runs); "
        "out = join(x * c, hi + col(hi), pair) + join(p, lo, halves) + join(q, y, runs) - amax(s, block)",
        "inputs": {"c": tensor("bf16", "n/2")},
        "problem": "ragged_k",
    },
    "total_chunks": {
        "epilogue": "x, y = split(acc, halves); out = x - y; top = argmax(acc, across); sums = sum(acc, down); "
        "lo, hi = split(acc, runs); part = sum(lo * hi, across); coarse = amin(sum(out, block), across)",
        "outputs": {"out": "bf16", "top": "i32", "sums": "f32", "part": "f32", "coarse": "f32"},
    },
    "total_parts": {
        "b": {"dtype": "bf16", "parts": ["x", "y", "z"]},
        "epilogue": "top = argmax(acc, across); average = mean(acc, across); sums = sum(acc, down); "
        "_, own, _ = parts(sums); x, _, _ = parts(acc); of_x = amax(x, across)",
        "outputs": {"top": "i64", "average": "f32", "sums": "f32", "own": "f32", "of_x": "f32"},
    },
}


@functools.cache
def total_recipes():
    return {name: inline(name=name, **{"groups": GROUPS} | keys) for name, keys in _KEYS.items()}
