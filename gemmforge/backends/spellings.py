"""How rendered source spells each op."""

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "both": "&", "either": "|", "mask": "&", "shift": ">>"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="},
}
_RENAMED = {"abs": "absolute", "round": "nearest", "pow": "power", "div": "divide", "neg": "negate", "ne": "differs"}
_TAKES_LITERALS = (*_INFIX, "where", "maximum", "minimum")


def infix(op: str) -> str | None:
    """The operator that spells it, or None if it is called."""
    return _INFIX.get(op)


def function_name(op: str) -> str:
    return _RENAMED.get(op, op)


def takes_literals(op: str) -> bool:
    """Whether an argument may be a plain Python number."""
    return op in _TAKES_LITERALS


TEMPLATE_GLOBALS: dict[str, object] = {}
