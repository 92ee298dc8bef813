"""Finds the row factors whose gradient needs no saved product, as an RMSNorm's does.

Where a step uses its product only as `acc * r`, scaling `r` is the same as scaling that row of `a`. So the gradient of
`r` is `sum(d_a * a) / r` over the row, which the step that gave both can compute.
"""

from dataclasses import dataclass

from ..epilogue import ir
from ..recipe.chain import Chain, Step


@dataclass(frozen=True)
class RowFactor:
    """Two results of one step."""

    operand: str
    factor: str


def row_factors(chain: Chain) -> list[RowFactor]:
    """Of the steps whose derivative gets a pass of its own, which would otherwise read the saved product again."""
    steps = [step for step in chain.steps if len(step.recipe.segments) > 1]
    found = (RowFactor(step.arguments["a"], factor) for step in steps if (factor := _factor_of(step)))
    return [each for each in found if _are_private(chain, each) and _come_together(chain, each)]


def _factor_of(step: Step) -> str:
    """The [m] value that multiplies `acc` before anything else sees either."""
    recipe = step.recipe
    if recipe.problem != "dense" or recipe.terms > 1 or recipe.gather or not recipe.a_k_major:
        return ""
    results = recipe.program.results.values()
    nodes = ir.in_order(results)
    match [node for node in nodes if any(isinstance(arg, ir.Acc) for arg in node.args)]:
        case [ir.Pointwise(op="mul", args=(ir.Acc(), ir.Read() as read) | (ir.Read() as read, ir.Acc())) as product]:
            is_shared = any(isinstance(node, ir.Acc) for node in results) or any(
                read in node.args for node in nodes if node is not product
            )
            is_factor = read.shape == ir.Shape(ir.Extent()) and not (read.args or is_shared or read in results)
            return step.arguments[read.input.name] if is_factor else ""
    return ""


def _are_private(chain: Chain, pair: RowFactor) -> bool:
    uses = [*chain.results, *(value for step in chain.steps for value in step.arguments.values())]
    return uses.count(pair.operand) == uses.count(pair.factor) == 1


def _come_together(chain: Chain, pair: RowFactor) -> bool:
    """The gradient is divided by the factor, so that must be an `rsqrt`, which is 0 for no finite argument."""
    for step in (step for step in chain.steps if {pair.operand, pair.factor} <= set(step.results)):
        recipe = step.recipe
        output = recipe.outputs[step.results.index(pair.factor)]
        node = recipe.program.results[output.name]
        is_plain = recipe.problem == "dense" and not (recipe.scatter or recipe.b.parts)
        return is_plain and output.dtype.bits == 32 and isinstance(node, ir.Pointwise) and node.op == "rsqrt"
    return False
