"""Checks kernels element by element, against bounds that every right kernel meets."""

from .check import Checker, check_function
from .data import make_arguments
from .expected import Expected, check_call, expect
from .guards import poison
from .sizes import legal_size
from .verdict import Verdict

__all__ = [
    "Checker",
    "Expected",
    "Verdict",
    "check_call",
    "check_function",
    "expect",
    "legal_size",
    "make_arguments",
    "poison",
]
