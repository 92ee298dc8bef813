"""Cuts a piece out of a graph, and makes it a recipe with a call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from ..dtypes import F32, Dtype
from ..epilogue import ir
from ..epilogue.infer import Builder
from ..epilogue.totals import is_full, tile_values, totals_of_tiles
from ..recipe.model import Layout, Operand, Output, Problem, Recipe, Size
from ..recipe.signature import signature_of
from ..runtime.graph import Call
from .derived import derived_recipe
from .names import Names


@dataclass(frozen=True)
class Leaf:
    """A value that a kernel reads."""

    input: ir.Input
    value: str


@dataclass(frozen=True)
class Frame:
    """The product that a kernel's epilogue follows."""

    operands: Mapping[str, str]  # the value of each argument that is no input
    dtype: Dtype
    problem: Problem
    layout: Layout
    shapes: Sequence[Size]
    parts: tuple[str, ...] = ()
    acc: ir.Node | None = None  # the value of the graph that the product gives, if that is not `acc`
    scale: Fraction = Fraction(1)  # its N, over that of the graph


@dataclass(frozen=True)
class Kernel:
    recipe: Recipe
    call: Call


def make_kernel(
    origin: Recipe,
    role: str,
    frame: Frame,
    stores: Mapping[str, tuple[ir.Node, Output]],
    leaves: Mapping[ir.Node, Leaf],
    names: Mapping[ir.Node, str],
) -> Kernel:
    """`stores` gives the node and output of each value that the call makes. Raises RecipeError."""
    build, namer = Builder(origin.position("epilogue"), ()), Names(frame.parts)
    values = dict(frame.operands)
    inputs: dict[Leaf, ir.Input] = {}

    def shape_of(shape: ir.Shape) -> ir.Shape:
        if frame.acc is None or shape.cols is None:
            return shape
        return replace(shape, cols=replace(shape.cols, scale=shape.cols.scale / frame.scale, part=""))

    def declared(leaf: Leaf) -> ir.Input:
        if leaf not in inputs:
            inputs[leaf] = replace(leaf.input, name=namer.new(leaf.input.name), shape=shape_of(leaf.input.shape))
            values[inputs[leaf].name] = leaf.value
        return inputs[leaf]

    copies: dict[ir.Node, ir.Node] = {}
    stops = {node for node, leaf in leaves.items() if not leaf.input.table} | set(filter(None, [frame.acc]))
    for node in ir.in_order((node for node, _ in stores.values()), stops):
        build.position = node.position
        if node is frame.acc:
            copies[node] = build.acc("float")
        elif node in leaves:
            copies[node] = build.read(declared(leaves[node]), [copies[arg] for arg in node.args if node not in stops])
        else:
            copies[node] = build.copy(replace(node, shape=shape_of(node.shape)), [copies[arg] for arg in node.args])

    outputs = [replace(output, name=namer.new(output.name)) for _, output in stores.values()]
    results = {output.name: copies[node] for output, (node, _) in zip(outputs, stores.values(), strict=True)}
    made = list(stores)
    if not totals_of_tiles(results) and not (tile_values(results) and all(map(is_full, results.values()))):
        # Vectors are stored by the launch that finishes totals, so there must be one.
        outputs.append(Output(namer.new("unused"), F32))
        results[outputs[-1].name] = build.total("sum", build.acc("float"), "n")
        made.append(f"{made[0]}.unused")
    known = {copies[node]: name for node, name in names.items() if node in copies}
    operand = Operand(frame.dtype)
    recipe = derived_recipe(
        origin,
        f"{origin.name[:64]}__{role}",
        ir.Program(results, known),
        frame.shapes,
        a=operand,
        b=replace(operand, parts=frame.parts),
        outputs=outputs,
        inputs=list(inputs.values()),
        problem=frame.problem,
        layout=frame.layout,
        terms=1 + len({"a2", "a3"} & frame.operands.keys()),
        gather="gather" in frame.operands,
    )
    return Kernel(recipe, call_of(recipe, values, made))


def call_of(recipe: Recipe, values: Mapping[str, str], results: Sequence[str]) -> Call:
    return Call(recipe.name, tuple(values[each.name] for each in signature_of(recipe).arguments), tuple(results))
