"""What a recipe means, computed in float64 on any device."""

from .chain import chain_reference
from .function import reference_function

__all__ = ["chain_reference", "reference_function"]
