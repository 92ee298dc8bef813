"""Scales that do not change along K. They factor out of the sum, so the epilogue applies them, and no mainloop."""

from dataclasses import replace

from ..recipe.model import Operand, Recipe, Scale
from ..runtime.shapes import WHOLE


def row_scale(recipe: Recipe, side: str) -> Scale | None:
    """An operand's scale, if the epilogue applies it. It knows neither `gather` nor the sums that zeros would need."""
    operand = recipe.a if side == "a" else recipe.b
    scale = operand.scale
    if scale is None or scale.block[1] != WHOLE or operand.zero:
        return None
    return None if side == "a" and recipe.gather and scale.block[0] != WHOLE else scale


def in_mainloop(recipe: Recipe, side: str) -> Operand:
    """An operand as the mainloop sees it."""
    operand = recipe.a if side == "a" else recipe.b
    return replace(operand, scale=None) if row_scale(recipe, side) else operand
