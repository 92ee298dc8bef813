"""How rendered source spells each op, and the functions that it defines for them."""

import textwrap

from ..epilogue.ops import POINTWISE

# Lowering introduces `mask` and `shift`, for integer division by a power of two.
_INFIX = {op.name: op.symbol for op in POINTWISE.values() if op.infix} | {"mask": "&", "shift": ">>"}
_CONSTANTS = {name: value for op in POINTWISE.values() for name, value in op.constants.items()}


def infix(op: str) -> str | None:
    """The operator that spells it, or None if it is called."""
    return _INFIX.get(op)


def function_name(op: str) -> str:
    return POINTWISE[op].function_name if op in POINTWISE else op


def takes_literals(op: str) -> bool:
    """Whether an argument may be a plain Python number."""
    return op in _INFIX or (op in POINTWISE and POINTWISE[op].takes_literals)


def _op_functions(fast_math: bool) -> dict[str, str]:
    """The source of each function that an op defines, by name, without the DSL's decorator."""
    sources = {}
    for op in POINTWISE.values():
        for function in op.kernel_functions(fast_math):
            body = textwrap.indent(textwrap.dedent(function.body).strip(), "    ")
            sources[function.name] = f"def {function.name}({', '.join(function.parameters)}):\n{body}"
    return sources


TEMPLATE_GLOBALS: dict[str, object] = {"op_constants": _CONSTANTS, "op_functions": _op_functions}

# What `shared/maths.py.j2` defines from the ops. A user's value must not hide any of these names.
RESERVED_NAMES: frozenset[str] = frozenset((*_CONSTANTS, *_op_functions(False), *_op_functions(True)))
