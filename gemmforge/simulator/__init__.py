"""Runs rendered Gluon source on the CPU, without triton. docs/simulator.md says what it checks."""

from collections.abc import Sequence

from ..plan.plan import Plan
from ..recipe.model import Recipe
from ..runtime.binary import Binary
from ..runtime.function import Function
from ..targets import Target
from .device import function_over
from .fault import SimulationError

__all__ = ["SimulationError", "function_over", "simulated_function"]


def simulated_function(recipe: Recipe, plans: Target | Plan | Sequence[Plan]) -> Function:
    """A function with the wheel's signature, on CPU tensors. A target stands for its default Gluon plans."""
    # Imported here, so that source which is already rendered runs without the planner.
    from ..backends.render import render
    from ..plan.candidates import fallback_chains

    if isinstance(plans, Target):
        plans = [chain[0] for chain in fallback_chains(recipe, plans, "gluon")]
    plans = [plans] if isinstance(plans, Plan) else plans
    if any(plan.backend != "gluon" for plan in plans):
        raise ValueError("only Gluon kernels can be simulated")
    sources = [(plan, render(recipe, plan).formatted()) for plan in plans]
    binaries = [
        Binary(source.launch, plan.target.name, "gluon", source.text.encode(), label=plan.label)
        for plan, source in sources
    ]
    return function_over(recipe, binaries)
