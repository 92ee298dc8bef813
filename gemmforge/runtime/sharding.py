"""The ways in which a function's work divides among ranks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Division:
    """One size, of which each rank takes an equal share. A dimension is 0 or 1, as declared, or -1 for none."""

    arguments: tuple[int, ...]  # for each: the dimension that has this size
    units: tuple[int, ...]  # for each: what its share's length must be a multiple of
    results: tuple[int, ...]  # a result with none is a partial sum
