"""From a chain to its graph, but for gradients. It includes the ways in which ranks may divide the work."""

import math

from ..epilogue import ir
from ..epilogue.rules import width_step
from ..runtime.graph import Graph
from ..runtime.shapes import Argument, Dim
from ..runtime.sharding import Division
from .chain import Chain, Step
from .chain_sizes import ONE, Ties, Variable, values_of
from .model import Recipe
from .signature import signature_of


def graph_of(chain: Chain) -> Graph:
    calls = tuple(call for step in chain.steps for call in step.calls)
    return Graph(chain.name, chain.doc, chain.arguments, chain.outputs, chain.results, calls, _divisions(chain))


def _divisions(chain: Chain) -> tuple[Division, ...]:
    if not all(map(_is_plain, chain.recipes)):
        return ()
    ties = Ties(chain)
    found = (_division(chain, ties, axis) for axis in "mnk")
    return tuple(division for division in found if division)


def _is_plain(recipe: Recipe) -> bool:
    indexed = recipe.gather or recipe.scatter or recipe.row_lists or any(each.swizzled for each in recipe.outputs)
    return recipe.problem == "dense" and recipe.a.plain and recipe.b.plain and not indexed


def _division(chain: Chain, ties: Ties, axis: str) -> Division | None:
    """Of the first step's axis. Every step must divide, or a rank would count another's work again."""
    variables = _variables(ties, 0, chain.steps[0], axis)
    unit = 1  # of each variable
    for at, step in enumerate(chain.steps):
        own = [each for each in ("m", "n", "k", "k2", "k3") if _variables(ties, at, step, each) & variables]
        if len(own) != 1 or not _variables(ties, at, step, own[0]) <= variables or not _divides(chain, step, own[0]):
            return None
        if own == ["n"]:
            spans = [node.shape.cols.span for node in _nodes(step.recipe) if node.shape.cols]
            columns = math.lcm(width_step(step.recipe.program.multiples), *(span.numerator for span in spans))
            factors = (ties.length(at, dim) for dim in _dims(step, "n"))
            unit = math.lcm(unit, *((columns / length[1]).numerator for length in factors if length))

    def place(value: str) -> tuple[int, int]:
        at, spec = ties.declared.get(value, (0, Argument(value)))
        lengths = [ties.length(at, dim) for dim in spec.dims]
        found = ((dim, length[1]) for dim, length in enumerate(lengths) if length and length[0] in variables)
        dim, factor = next(found, (-1, 1))
        return dim, (unit * factor).numerator

    tables = (value for step in chain.steps for spec, value in step.tensors if Dim("any") in spec.dims)
    if ONE in variables or any(place(table)[0] >= 0 for table in tables):
        return None
    dims, units = zip(*(place(argument.name) for argument in chain.arguments), strict=True)
    return Division(dims, units, tuple(place(result)[0] for result in chain.results))


def _dims(step: Step, axis: str) -> list[Dim]:
    return [Dim("n", part=name) for name in step.recipe.b.parts if axis == "n"] or [Dim(axis)]


def _variables(ties: Ties, at: int, step: Step, axis: str) -> set[Variable]:
    return {length[0] for dim in _dims(step, axis) if (length := ties.length(at, dim))}


def _nodes(recipe: Recipe) -> list[ir.Node]:
    return ir.in_order(recipe.program.results.values())


def _divides(chain: Chain, step: Step, axis: str) -> bool:
    """Whether the step gives the same on shards along that axis. Along K, its results are then partial sums."""
    recipe = step.recipe
    nodes = _nodes(recipe)
    if axis not in ("m", "n"):
        is_last = all(set(step.results).isdisjoint(other.arguments.values()) for other in chain.steps)
        adds_up = all(output.dtype.kind == "float" and output.dtype.bits >= 16 for output in recipe.outputs)
        return is_last and adds_up and recipe.terms == 1 and all(isinstance(node, ir.Acc) for node in nodes)
    if any(isinstance(node, ir.Coordinate | ir.Total) and node.axis == axis for node in nodes):
        return False
    if any(all(dim.axis != axis for dim in output.dims) for output in signature_of(recipe).outputs):
        return False
    if axis == "m":
        return all(node.shape.rows in (None, ir.Extent()) for node in nodes)
    spans_parts = any(dim.axis == "n" and not dim.part for spec, _ in values_of(step) for dim in spec.dims)
    chunked = any(isinstance(node, ir.Split | ir.Join) and node.group.chunked for node in nodes)
    packed = any(output.dtype.bits == 4 for output in recipe.outputs)
    return not (chunked or packed or (recipe.b.parts and spans_parts))
