"""What a recipe means, computed in float64 on any device."""

from .function import reference_function

__all__ = ["reference_function"]
