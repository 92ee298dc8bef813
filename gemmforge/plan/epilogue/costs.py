"""What each op of the tile program costs."""

# Issue slots per element. Special functions run at a quarter of the rate of the others, or less.
_SLOTS = {
    **dict.fromkeys(("constant", "acc", "number", "size", "expert", "broadcast", "join", "neg", "abs"), 0),
    **dict.fromkeys(("exp", "exp2", "sqrt", "rsqrt", "floor", "ceil", "round", "nearest_i32"), 6),
    **dict.fromkeys(("sigmoid", "silu", "gelu", "gelu_tanh", "encode_e2m1"), 14),
    **dict.fromkeys(("log", "log2", "log1p", "tanh", "erf", "softplus", "floordiv", "mod"), 28),
    **dict.fromkeys(("sin", "cos", "pow"), 100),
    **dict.fromkeys(("div", "read", "rounded"), 3),
}


def issue_slots(op: str) -> int:
    return _SLOTS.get(op, 1)
