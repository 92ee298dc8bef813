"""Tells `torch.utils.flop_counter` what a call costs: 2MNK, for the product alone.

That module imports triton, which takes far longer than importing a wheel. So formulas wait until a program imports it.
"""

import functools
import sys
from typing import Any

from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .signature import Signature

_offered: dict[Any, Signature] = {}


def offer(operator: Any, signature: Signature) -> None:
    _offered[operator.overloadpacket] = signature
    register_offered()


def register_offered() -> None:
    module = sys.modules.get("torch.utils.flop_counter")
    while module and _offered:
        operator, signature = _offered.popitem()
        if operator not in module.flop_registry:
            module.register_flop_formula(operator, get_raw=True)(functools.partial(_count, signature))
        # A counter copies the registry when it is made.
        for mode in _get_current_dispatch_mode_stack():
            if isinstance(counter := getattr(mode, "counter", None), module.FlopCounterMode):
                counter.flop_registry.setdefault(operator, module.flop_registry[operator])


def _count(signature: Signature, *values: Any, **_: Any) -> int:
    sizes = signature.check(values[: len(signature.arguments)])
    return 2 * sizes.m * sizes.n * (sizes.k + sizes.k2 + sizes.k3) * (sizes.e if signature.problem == "batched" else 1)
