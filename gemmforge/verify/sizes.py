"""The nearest problem size that a recipe accepts."""

import math
from fractions import Fraction

from ..epilogue.rules import width_step
from ..recipe.model import Recipe, Size
from ..recipe.signature import signature_of
from ..recipe.widths import completed
from ..runtime.integers import round_up
from ..runtime.shapes import Sizes

_VECTOR_BYTES = 16
_SHARES = (5, 1, 3, 2)  # of the parts of `b`: unequal, so that a mix-up of two widths shows


def legal_size(recipe: Recipe, size: Size, aligned: bool = False, chunks: int = 1) -> Size:
    """The smallest legal size that is at least `size`.

    If `aligned`, rows are also whole vectors, even when cut into `chunks`, so that no tensor is copied on its way
    to the kernel. Narrow tensors, such as those of one value a group, are exempt.
    """
    signature = signature_of(recipe)
    units = {"m": 1, "n": 1, "k": 1}

    def require(axis: str, unit: int) -> None:
        axis = "m" if axis in ("gathered", "scattered") else axis
        if axis in units:
            units[axis] = math.lcm(units[axis], unit)

    for operand in signature.operands:
        for dim in operand.dims:
            require(dim.axis, dim.over * (chunks if dim.axis == "n" and dim.over > 1 else 1))
    for tensor in (*signature.arguments, *signature.outputs) if aligned else ():
        if tensor.dims and not (tensor.keyword or tensor.swizzles):
            dim = tensor.dims[-2 if tensor.column_major else -1]
            if dim.over <= 8 and (dim.axis == "n" or len(tensor.dims) > 1):
                row_bytes = Fraction(dim.times * tensor.dtype.itemsize, dim.over * (chunks if dim.axis == "n" else 1))
                require(dim.axis, (row_bytes / _VECTOR_BYTES).denominator)

    m, n, k = (round_up(getattr(size, axis), unit) for axis, unit in units.items())
    # Shorter than a step, then longer, and neither of them whole steps.
    further = tuple(round_up(min(size.k, most), units["k"]) for most in (21, 77)[: recipe.terms - 1])
    if recipe.b.parts:
        step = math.lcm(units["n"], width_step(recipe.program.multiples))
        return completed(recipe, Size(m, size.n, k, size.e, further=further), step, _SHARES)
    while any(rule.dim.length(Sizes(m, n, k)) % rule.of for rule in signature.rules):
        n += units["n"]
    return Size(m, n, k, size.e, further=further)
