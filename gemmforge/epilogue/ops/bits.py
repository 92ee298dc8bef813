"""Bitwise operations on integers, as in PyTorch's int64, and random numbers."""

import operator

from .definition import IntegerBounds, KernelFunction, Op


def wrap(number: int) -> int:
    """To 64 bits, with a sign."""
    return (number + 2**63) % 2**64 - 2**63


def _same_width(x: IntegerBounds, y: IntegerBounds) -> IntegerBounds:
    width = max((~end if end < 0 else end).bit_length() for end in (*x, *y))
    return -(2**width) if min(x[0], y[0]) < 0 else 0, 2**width - 1


def _and_bounds(x: IntegerBounds, y: IntegerBounds) -> IntegerBounds:
    masks = [high for low, high in (x, y) if low >= 0]
    return (0, min(masks)) if masks else _same_width(x, y)


def _left_bounds(x: IntegerBounds, y: IntegerBounds) -> IntegerBounds:
    most = min(max(y[1], 0), 63)
    return min(0, x[0] << most), max(0, x[1] << most)


_ROUNDS = "\n".join(["c0, c1, c2, c3, k0, k1 = philox_round(c0, c1, c2, c3, k0, k1)"] * 10)
_PHILOX_ROUND = KernelFunction(
    "philox_round",
    ("c0", "c1", "c2", "c3", "k0", "k1"),
    """
    # The counter's words are i32. The key's are the low halves of i64.
    first = (to_i64(c0) & constant(0xFFFFFFFF, I64)) * constant(0xD2511F53, I64)
    second = (to_i64(c2) & constant(0xFFFFFFFF, I64)) * constant(0xCD9E8D57, I64)
    next_c0 = to_i32(second >> 32) ^ c1 ^ to_i32(k0)
    next_c2 = to_i32(first >> 32) ^ c3 ^ to_i32(k1)
    next_k0 = k0 + constant(0x9E3779B9, I64)
    next_k1 = k1 + constant(0xBB67AE85, I64)
    return next_c0, to_i32(second), next_c2, to_i32(first), next_k0, next_k1
    """,
)
_PHILOX_WORDS = KernelFunction(
    "philox_words",
    ("seed", "batch", "line", "counter"),
    "# Philox4x32-10. Each counter serves four adjacent columns, with one word each.\n"
    "c0, c1, c2, c3, k0, k1 = counter, line, batch, constant(0, I32), seed, seed >> 32\n"
    f"{_ROUNDS}\n"
    "return c0, c1, c2, c3",
)
_PHILOX_WORD = KernelFunction(
    "philox_word",
    ("words", "column"),
    """
    odd = (column & 1) == 1
    return where((column & 2) == 0, where(odd, words[1], words[0]), where(odd, words[3], words[2]))
    """,
)
_UNIT_INTERVAL = KernelFunction(
    "unit_interval", ("word",), "return to_f32((word >> 8) & 0xFFFFFF) * 5.9604644775390625e-08"
)
_AMONG_FIRST = KernelFunction(
    "among_first",
    ("word", "count"),
    """
    # Whether unit_interval(word) is one of its `count` lowest values. Flipping both signs compares without them.
    sign = constant(-0x80000000, I32)
    return (count > 0) & ((word ^ sign) <= ((((count - 1) << 8) | 255) ^ sign))
    """,
)

OPS = (
    Op("bitwise_and", 2, "integer", symbol="&", fold=operator.and_, infix=True, bounds=_and_bounds, right_identity=-1),
    Op("bitwise_or", 2, "integer", symbol="|", fold=operator.or_, infix=True, bounds=_same_width, right_identity=0),
    Op("bitwise_xor", 2, "integer", symbol="^", fold=operator.xor, body="return x ^ y", bounds=_same_width),
    Op(
        "bitwise_not",
        1,
        "integer",
        symbol="~",
        fold=operator.inv,
        body="return -1 - x",
        bounds=lambda x: (~x[1], ~x[0]),
    ),
    Op(
        "shift_left",
        2,
        "integer",
        symbol="<<",
        fold=lambda x, y: wrap(x << y) if 0 <= y < 64 else 0,
        body="return where((y >= 0) & (y < 64), x << (y & 63), 0)",
        pytorch="wide({}) << wide({})",
        issue_slots=6,
        bounds=_left_bounds,
        in_64_bits=True,
    ),
    Op(
        "shift_right",
        2,
        "integer",
        symbol=">>",
        fold=lambda x, y: x >> (y if 0 <= y < 64 else 63),
        body="return x >> where((y >= 0) & (y < 64), y, 63)",
        pytorch="wide({}) >> wide({})",
        issue_slots=6,
        bounds=lambda x, _: (min(x[0], 0), max(x[1], 0)),
        in_64_bits=True,
    ),
    # What `uniform(seed, x)` becomes.
    Op(
        "philox",
        4,
        "random",
        body="return unit_interval(philox_word(philox_words(seed, batch, line, column >> 2), column))",
        helpers=(_PHILOX_ROUND, _PHILOX_WORDS, _PHILOX_WORD, _UNIT_INTERVAL, _AMONG_FIRST),
        pytorch="rand({}, {}, {}, {}, device)",
        issue_slots=48,
    ),
)
