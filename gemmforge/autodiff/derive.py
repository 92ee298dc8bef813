"""From a recipe or a chain to all that its function needs."""

from dataclasses import dataclass, replace
from functools import lru_cache

from ..errors import RecipeError, quote
from ..recipe.chain import Chain, chain_of
from ..recipe.graph import graph_of
from ..recipe.model import Recipe
from ..runtime.graph import Backward, Call, Graph, pruned
from .derived import merged
from .factors import row_factors
from .step import differentiate_step
from .tape import Stored, Tape


@dataclass(frozen=True, eq=False)
class Compound:
    """A function of a wheel, with each recipe that it may call."""

    chain: Chain
    graph: Graph
    derived: tuple[Recipe, ...]

    @property
    def name(self) -> str:
        return self.graph.name

    @property
    def recipes(self) -> list[Recipe]:
        return [*self.chain.recipes, *self.derived]


@lru_cache(maxsize=256)
def compound_of(source: Recipe | Chain) -> Compound:
    chain = source if isinstance(source, Chain) else chain_of(source)
    graph = graph_of(chain)
    if not chain.backward:
        return Compound(chain, graph, ())
    tape = Tape(row_factors(chain))
    graph = replace(graph, backward=_derive(chain, graph, tape))
    return Compound(chain, graph, tuple(each for each in merged(tape.recipes) if each.name in graph.kernels))


def _derive(chain: Chain, graph: Graph, tape: Tape) -> Backward:
    pairs = zip(chain.results, chain.outputs, strict=True)
    incoming = [tape.name(f"d_{result}") * ("float" in output.dtypes[0]) for result, output in pairs]
    for result, gradient in zip(chain.results, incoming, strict=True):
        tape.terms[result] += [Stored(gradient, optional=sum(map(bool, incoming)) > 1)] * bool(gradient)

    # One step repeats its product in the kernel of its derivative. Several run their forward kernels again.
    repeats_product = chain.backward == "recompute" and len(chain.steps) == 1
    forward: list[Call] = []
    for step in reversed(chain.steps):
        forward[:0] = differentiate_step(step, tape, repeats_product)
        for value, why in tape.refusals.items():
            if "#" in value:
                problem = f"{quote(value.partition('#')[0])} can have no gradient: {why}"
                raise RecipeError(step.position, problem, "Make it an argument of the chain, or remove `backward`.")
    names = [argument.name for argument in chain.arguments]
    outgoing = ["" if name in tape.refusals else tape.gradient(name) for name in names]
    backward = tape.calls
    if chain.backward == "recompute" and not repeats_product:
        forward, backward = list(graph.calls), [*forward, *backward]
    backward, read = pruned(backward, filter(None, outgoing))
    forward, _ = pruned(forward, [*chain.results, *read])
    refusals = [tape.refusals.get(name, "") for name in names]
    return Backward(tuple(forward), tuple(backward), tuple(incoming), tuple(outgoing), tuple(refusals))
