import pytest

from gemmforge.epilogue.chunks import find_chunks
from gemmforge.epilogue.ir import Acc
from gemmforge.epilogue.rules import broken_rule, width_step
from tests.support.inline import group, inline, tensor

GROUPS = {
    "halves": group("n", 2, "chunked"),
    "quarters": group("n", 4, "chunked"),
    "pair": group("n", 2),
    "block": group("n", 32),
}
GATED = "x, y = split(acc, halves); out = x * y"
WIDE = {"inputs": {"wide": tensor("f32", "m", "2*n")}}


def program(epilogue, **keys):
    return inline(epilogue, groups=GROUPS, **keys).program


def chunks_used(epilogue, **keys):
    """For each output: how many chunks it is made in, and which of the product's chunks it reads, as bits."""
    results = program(epilogue, **keys).results
    return {
        name: (max(cuts[results[name]]), next(used for node, used in cuts.items() if isinstance(node, Acc)))
        for name, cuts in find_chunks(results).items()
    }


@pytest.mark.parametrize(
    ("epilogue", "keys", "wanted"),
    [
        ("x, y = split(acc, pair); out = x * y", {}, {}),
        (GATED, {}, {"out": (1, {2: 0b11})}),
        ("w, x, y, z = split(acc, quarters); out = x * z", {}, {"out": (1, {4: 0b1010})}),
        ("x, y = split(acc, halves); p, q = split(y, halves); out = p", {}, {"out": (1, {4: 0b0100})}),
        ("x, y = split(acc, halves); out = join(y, x, halves)", {}, {"out": (2, {2: 0b11})}),
        # Only the input and the output are cut, so the product stays whole.
        ("x, y = split(wide, halves); out = join(acc * x, y, halves)", WIDE, {"out": (2, {1: 0b1})}),
        # An output that is never split follows the others.
        (GATED, {"outputs": {"out": "f32", "acc": "f32"}}, {"out": (1, {2: 0b11}), "acc": (2, {2: 0b11})}),
        (
            f"{GATED}; w, _, _, z = split(acc, quarters); edge = w + z",
            {"outputs": {"out": "f32", "edge": "f32"}},
            {"out": (2, {4: 0b1111}), "edge": (1, {4: 0b1001})},
        ),
    ],
)
def test_the_product_is_cut_into_as_few_chunks_as_suit_every_output(epilogue, keys, wanted):
    assert chunks_used(epilogue, **keys) == wanted


def test_no_cut_is_found_past_the_most_chunks():
    twice = "w, x, y, z = split(acc, quarters); w, x, y, z = split(w, quarters)"
    assert chunks_used(f"{twice}; out = z") == {"out": (1, {16: 0b1000})}
    assert chunks_used(f"{twice}; x, y = split(z, halves); out = x") == {}


@pytest.mark.parametrize(
    ("epilogue", "keys", "step", "refused", "reason"),
    [
        (GATED, {}, 2, 3, "splits"),
        (f"{GATED}; peak = amax(out, block)", {"outputs": {"peak": "f32"}}, 2, 3, "splits"),
        (GATED, {"outputs": {"out": "f32", "acc": "e2m1"}}, 4, 6, "whole bytes of acc"),
        (
            f"{GATED}; w, _, _, z = split(acc, quarters); edge = w + z; peak = amax(out, block)",
            {"outputs": {"peak": "f32", "edge": "f32"}},
            128,
            120,
            "whole groups of 32",
        ),
        (
            f"{GATED}; scaled = acc * scale",
            {"inputs": {"scale": tensor("f32", "m", "n/block")}, "outputs": {"out": "f32", "scaled": "f32"}},
            64,
            96,
            "whole groups of 32",
        ),
    ],
)
def test_nothing_may_lie_across_two_chunks(epilogue, keys, step, refused, reason):
    rules = program(epilogue, **keys).multiples
    assert width_step(rules) == step
    assert broken_rule(rules, 3 * step) is None
    assert reason in broken_rule(rules, refused).reason
