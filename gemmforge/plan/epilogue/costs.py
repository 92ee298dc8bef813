"""What each op of the tile program costs."""

from ...epilogue.ops import POINTWISE

# Issue slots per element, for the ops that lowering introduces. Those of the language state their own.
_LOWERED = {
    **dict.fromkeys(("constant", "acc", "number", "given", "size", "batch", "k_end", "broadcast", "join"), 0),
    "read": 3,
    "rounded": 3,
    "nearest_i32": 6,
    "encode_e2m1": 14,
    "random_words": 13,
    "unit_interval": 4,
}


def issue_slots(op: str) -> int:
    return POINTWISE[op].issue_slots if op in POINTWISE else _LOWERED.get(op, 1)
