"""The sizes that a recipe is tuned and timed on."""

from collections.abc import Sequence
from dataclasses import replace

from ..epilogue.rules import broken_rule, width_step
from ..runtime.integers import round_up
from ..runtime.shapes import PACKED_K
from .model import Recipe, Size
from .spellings import BrokenRule, Complaint
from .widths import completed

_DEFAULT_SHAPES = {
    "dense": (Size(4096, 4096, 4096), Size(512, 4096, 4096), Size(16, 4096, 4096)),
    "batched": (Size(2048, 2048, 2048, 16),),
    "ragged_m": (Size(8192, 2048, 2048, 8),),
    "ragged_k": (Size(2048, 2048, 8192, 8),),
}
_DEFAULT_STEP = 128  # of a part's width, which then suits every vector, small tile and block of scales


def with_shapes(recipe: Recipe, sizes: Sequence[Size]) -> Recipe:
    """The recipe with these sizes to tune on, once they are checked, or with default ones if there are none."""
    checked = []
    for index, size in enumerate(sizes):
        try:
            checked.append(checked_size(recipe, size))
        except BrokenRule as broken:
            raise BrokenRule(("shapes", index, *broken.path), broken.problem, broken.hint) from None
    step = width_step(recipe.program.multiples)
    defaults = [replace(size, n=round_up(size.n, step)) for size in _DEFAULT_SHAPES[recipe.problem]]
    defaults = [completed(recipe, size, max(step, _DEFAULT_STEP // step * step)) for size in defaults]
    return replace(recipe, shapes=tuple(dict.fromkeys(checked or defaults)))


def checked_size(recipe: Recipe, size: Size) -> Size:
    """With the width of each part. Raises BrokenRule, at the size's own key."""
    if recipe.problem == "dense" and size.e > 1:
        raise BrokenRule(("e",), "a dense problem has no e", "Remove it, or set `problem`.")
    if size.further and len(size.further) + 1 != recipe.terms:
        problem = f"k lists {len(size.further) + 1} lengths, but `terms` is {recipe.terms}"
        raise BrokenRule(("k",), problem, "Give one for each term.")
    try:
        size = _with_checked_widths(recipe, size)
    except Complaint as complaint:
        raise BrokenRule(("n",), complaint.problem, complaint.hint) from None
    for rows, operand, lengths in (("m", recipe.a, [size.m]), ("n", recipe.b, size.widths or [size.n])):
        tile = [*((rows, length, 16) for length in lengths), ("k", size.k, 256 // operand.dtype.bits)]
        for key, value, length in tile if operand.transform != "none" else ():
            if value % length:
                problem = f"{key} cannot be {value}: a pre-tiled operand needs a multiple of {length}"
                raise BrokenRule((key,), problem, f"Use {round_up(value, length)}.")
    if recipe.b.packed and size.k % PACKED_K:
        problem = f"k cannot be {size.k}: packed weights need a multiple of {PACKED_K}"
        raise BrokenRule(("k",), problem, f"Use {round_up(size.k, PACKED_K)}.")
    return size


def _with_checked_widths(recipe: Recipe, size: Size) -> Size:
    parts, multiples = recipe.b.parts, recipe.program.multiples
    listed = f"List the widths, as in n: [{', '.join(['1024'] * len(parts))}]." if parts else "Write one number."
    if size.widths and len(size.widths) != len(parts):
        raise Complaint(f"n lists {len(size.widths)} widths, but b has {len(parts) or 'no'} parts", listed)
    if (divided := completed(recipe, size)).n != size.n:
        raise Complaint(f"n cannot be {size.n}: it does not divide among {', '.join(parts)}", listed)
    widths = recipe.widths(divided)
    for first, *others in recipe.segments:
        if unequal := [name for name in others if widths[name] != widths[first]]:
            raise Complaint(f"{first} and {unequal[0]} meet in the epilogue", "Make them equally wide.")
    for part, width in widths.items():
        if rule := broken_rule(multiples, width, part):
            problem = f"{part or 'n'} cannot be {width}: {rule.reason}"
            raise Complaint(problem, f"Use {round_up(width, width_step(multiples))}.")
    return divided
