"""Recipes written inside a test."""

import yaml

from gemmforge.recipe.load import recipes_from_text


def inline(epilogue="out = acc", **keys):
    """bf16 operands and an f32 `out`, unless given. `b` follows `a`. Statements may be separated by semicolons."""
    keys = {"a": "bf16", "b": keys.get("a", "bf16"), "outputs": {"out": "f32"}, **keys}
    text = yaml.safe_dump({**keys, "epilogue": epilogue.replace("; ", "\n")}, sort_keys=False)
    return recipes_from_text(text, "inline.yaml")[0]


def tensor(dtype, *shape):
    return {"shape": list(shape), "dtype": dtype}


def group(axis, size, order="interleaved"):
    return {"axis": axis, "size": size, "order": order}


def within(columns, size=2):
    return group("n", size, "chunked") | {"within": columns}


def scaled(dtype, scale, rows, depth, **more):
    return {"dtype": dtype, "scale": {"dtype": scale, "block": [rows, depth]}, **more}
