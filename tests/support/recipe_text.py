"""Recipes written inline, for the tests of the loader and the epilogue parser."""

import textwrap

import pytest

from gemmforge.errors import Position, RecipeError
from gemmforge.recipe.load import recipes_from_text

MARK = "‸"  # stands just before the character that an error must point at

OPERANDS = "a: bf16\nb: bf16\n"
MINIMAL = OPERANDS + "outputs: {out: bf16}\n"
DECLARATIONS = """\
inputs:
  alpha: float
  bias: {shape: [n], dtype: bf16}
  rows: {shape: [m], dtype: i32}
  mask: {shape: [m, n], dtype: bool}
  half: {shape: [n/2], dtype: f32}
  wide: {shape: [m, 2*n], dtype: bf16}
  scales: {shape: [m, n/block], dtype: f32}
  table: {shape: [any, 64], dtype: f32}
groups:
  pair: {axis: n, size: 2}
  quad: {axis: n, size: 4}
  halves: {axis: n, size: 2, order: chunked}
  small: {axis: n, size: 32}
  odd: {axis: n, size: 96}
  block: {axis: n, size: 128}
  band: {axis: m, size: 16}
"""


def load(text):
    (recipe,) = recipes_from_text(text, "kernel.yaml")
    return recipe


def with_epilogue(epilogue, outputs="{out: f32}"):
    return f"{OPERANDS}{DECLARATIONS}epilogue: |\n{textwrap.indent(epilogue, '  ')}\noutputs: {outputs}\n"


def assert_refused(marked, *phrases):
    lines = marked[: marked.index(MARK)].split("\n")
    with pytest.raises(RecipeError) as caught:
        recipes_from_text(marked.replace(MARK, ""), "kernel.yaml")
    error = caught.value
    assert error.position == Position("kernel.yaml", len(lines), len(lines[-1]) + 1), error
    assert error.hint
    for phrase in phrases:
        assert phrase in str(error)
