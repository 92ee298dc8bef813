"""The tuner's work on the GPU. Runs in a worker, and reports each binary before it runs, in case it crashes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..bench.machine import Machine
from ..bench.problem import Problem
from ..bench.product import product_of
from ..bench.results import BARE
from ..bench.timing import Method, race
from ..build.store import Built
from ..plan.scheduler import work_of
from ..recipe.model import Size
from ..verify import Checker
from ..verify.worker import Step, describe_error
from .log import Fact, size_fact
from .search import TuneTrial

PREPARING, TIMING = "preparing", "timing"

FactList = list[tuple[str, Fact]]  # by the hash of a binary


def time_trials(
    machine: Machine, trials: Sequence[TuneTrial], size: Size, method: Method, timeout: float
) -> Iterator[Step | FactList]:
    """Verifies each trial, and races the right ones beside the library's product. `method.seconds` is for each."""
    recipe = trials[0].built.recipe
    problem: Problem | None = None
    right: dict[str, Any] = {}
    wrong: set[str] = set()
    for trial in trials:
        sha256 = trial.built.sha256
        if sha256 in wrong:
            continue
        if problem is None:
            yield Step(PREPARING)
            problem = Problem(machine, recipe, size)
        yield Step(sha256, timeout)
        try:
            function = machine.function([trial.built]).pinned(splits=trial.splits)
            fault = problem.fault_of(function)
        except Exception as error:
            fault = describe_error(error)
        machine.synchronize()
        if fault:
            yield [(sha256, {"failure": f"K split {trial.splits} ways: " * (trial.splits > 1) + fault})]
            wrong.add(sha256)
            problem = None  # a wrong kernel may have written anywhere
        else:
            right[trial.name] = function

    survivors = [trial for trial in trials if trial.built.sha256 not in wrong]
    if not survivors:
        return
    yield Step(PREPARING)
    problem, product = problem or Problem(machine, recipe, size), product_of(recipe)
    sets = [(arguments, product.prepare(arguments)) for arguments in problem.sets]
    contenders = {trial.name: _on_arguments(right[trial.name], problem) for trial in survivors}
    contenders[BARE] = lambda _, operands: product.multiply(operands)

    budget = Method(method.seconds * len(contenders), method.regime, method.least_rounds)
    yield Step(TIMING, timeout * (1 + len(contenders) / 8) + 10 * budget.seconds)
    result = race(contenders, sets, budget, clock=machine.clock)
    bare = result.timings[BARE].microseconds if BARE in result.timings else None
    timed: FactList = []
    failed: FactList = []
    for trial in survivors:
        timing = result.timings.get(trial.name)
        if timing is None or (fault := problem.fault_of_time(timing.microseconds)):
            failed.append((trial.built.sha256, {"failure": result.failures.get(trial.name) or fault}))
            continue
        grid = right[trial.name].choose(work_of(recipe, size), machine.device).geometry
        fact = {**size_fact(size), "splits": trial.splits, "microseconds": timing.microseconds}
        context = {"spread": timing.spread, "bare": bare, "blocks": grid.blocks, "estimate": grid.nanoseconds / 1e3}
        timed.append((trial.built.sha256, fact | context))
    yield timed + failed  # in that order, since the later fact counts


def check_winners(machine: Machine, kernels: Sequence[Built], timeout: float) -> Iterator[Step | FactList]:
    """A winner serves a range of sizes, so it must also be right on the ragged ones."""
    checker = Checker(kernels[0].recipe, machine.device)
    for built in kernels:
        yield Step(built.sha256, 4 * timeout)
        verdict = checker.check(machine.function([built]), built.launch, machine.effort, built.plan.stages)
        yield [(built.sha256, {"checked": True} if verdict.ok else {"failure": verdict.complaint})]


def _on_arguments(function: Callable[..., object], problem: Problem) -> Callable[..., object]:
    return lambda arguments, _: function(**arguments, out=problem.out)
