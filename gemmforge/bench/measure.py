"""Measures one row: verifies our kernels, gathers the baselines, and times all in turns. Runs in a worker."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..build.store import Built
from ..plan.scheduler import work_of
from ..recipe.model import Recipe, Size
from ..recipe.serial import fingerprint
from ..runtime.function import Function
from ..verify import make_arguments
from ..verify.worker import Step, describe_error
from . import pytorch, quack
from .machine import Machine
from .problem import Arguments, Problem, flops_of
from .product import LibraryProduct, Operands, product_of
from .results import BARE, OURS, Figure, Row
from .timing import Method, Race, race

_SELECTION_SECONDS_PER_CONFIG = 0.015
_KERNEL_SECONDS = 30.0
_COMPILE_SECONDS = 300.0


@dataclass(frozen=True)
class BenchTask:
    kernels: tuple[Built, ...]  # of one recipe and target
    size: Size
    set: str = ""
    each_backend: bool = True
    pytorch: bool = True  # eager and compiled
    host: bool = False
    uneven: bool = False
    epilogue: Callable[..., Any] | None = None  # handwritten, in place of the one that `pytorch.source` prints
    out: Path = Path("out")
    rivals: Mapping[str, Callable[[Problem], "Contender"]] = field(default_factory=dict)  # further contenders
    failures: Mapping[str, str] = field(default_factory=dict)  # contenders that crashed or hung an earlier worker

    @property
    def recipe(self) -> Recipe:
        return self.kernels[0].recipe

    def __post_init__(self) -> None:
        if self.uneven and (self.recipe.gather or self.recipe.scatter or self.recipe.row_lists):
            raise ValueError("uneven arguments hold indices out of range, which PyTorch's indexing cannot take")

    def row(self) -> Row:
        recipe = self.recipe
        row = Row(recipe.name, fingerprint(recipe), self.size, self.set, self.host, self.uneven, recipe.fast_math)
        return replace(row, flops=flops_of(recipe, self.size), failures=dict(self.failures))

    def measure(self, machine: Machine, method: Method) -> Iterator[Step | Row]:
        return measure(machine, self, method)

    def precompile(self, machine: Machine) -> Iterator[Step]:
        yield Step("preparing")
        product, arguments = product_of(self.recipe), make_arguments(self.recipe, self.size, machine.device)
        function = _in_pytorch(self, product, self.row())
        yield from fill_inductor_cache(machine, function, (arguments, product.prepare(arguments)))


@dataclass(frozen=True)
class Contender:
    call: Callable[..., object]  # takes the arguments, and the product's operands
    what: str
    sha256: str = ""


class Refused(Exception):
    """A contender that must not be timed, with the reason."""


def measure(machine: Machine, task: BenchTask, method: Method) -> Iterator[Step | Row]:
    row = task.row()
    yield Step("preparing")
    problem, product = Problem(machine, task.recipe, task.size, task.uneven), product_of(task.recipe)
    sets = [(arguments, product.prepare(arguments)) for arguments in problem.sets]

    makers: dict[str, Callable[[], Contender | None]] = {OURS: partial(_ours, problem, task.kernels)}
    backends = dict.fromkeys(built.plan.backend for built in task.kernels)
    for backend in backends if task.each_backend and len(backends) > 1 else ():
        makers[backend] = partial(_ours, problem, [built for built in task.kernels if built.plan.backend == backend])
    makers |= {name: partial(make, problem) for name, make in task.rivals.items()}
    makers[BARE] = lambda: Contender(lambda _, operands: product.multiply(operands), product.name)
    if task.pytorch:
        makers["eager"] = lambda: Contender(_in_pytorch(task, product, row), "PyTorch, eager")
        makers["compile"] = lambda: Contender(machine.compile(_in_pytorch(task, product, row)), "torch.compile")
    makers["quack"] = partial(_quack, problem, task.out)

    contenders = {}
    for name, make in makers.items():
        if name in row.failures:
            continue
        yield Step(name, _COMPILE_SECONDS if name in ("compile", *task.rivals) else _KERNEL_SECONDS)
        try:
            if contender := make():
                contender.call(*sets[0])
                contenders[name] = contender
        except Exception as error:
            row.failures[name] = str(error) if isinstance(error, Refused) else describe_error(error)
        machine.synchronize()

    yield Step("timing", _KERNEL_SECONDS + 10 * method.seconds)
    result = race({name: each.call for name, each in contenders.items()}, sets, method, twice=BARE, clock=machine.clock)
    for name, timing in list(result.timings.items()):
        if fault := problem.fault_of_time(timing.microseconds):
            row.failures[name] = fault
            del result.timings[name]
    yield fill(replace(row, past_l2=problem.past_l2), result, contenders)


def fill(row: Row, result: Race, contenders: Mapping[str, Contender]) -> Row:
    for name, timing in result.timings.items():
        what, sha256 = contenders[name].what, contenders[name].sha256
        row.figures[name] = Figure(timing.microseconds, timing.spread, timing.samples, what, sha256)
    return replace(row, failures=row.failures | result.failures, noise=result.noise)


def verified(problem: Problem, kernels: Sequence[Built]) -> tuple[Function, str, str]:
    """The function over these kernels, with the plan and the hash of the binary that it picks. Raises Refused."""
    function = problem.machine.function(kernels)
    choice = function.choose(work_of(problem.recipe, problem.size), problem.machine.device)
    built = kernels[function.binaries.index(choice.binary)]
    grid, splits = choice.geometry, choice.geometry.splits
    what = f"{built.plan.backend} {built.plan.label}"
    if grid.tile:
        what += f" at {grid.tile.tile_m}x{grid.tile.tile_n}_c{grid.cluster_m}x{grid.cluster_n}"
    what += f", K split {splits} ways" * (splits > 1)
    what += f", the last wave's K split {grid.stream_k.splits} ways" * (grid.stream_k.splits > 1)
    if fault := problem.fault_of(function):
        raise Refused(f"{what}: {fault}")
    return function, what, built.sha256


def fill_inductor_cache(machine: Machine, function: Callable[..., Any], arguments: Sequence[Any]) -> Iterator[Step]:
    """Nothing is run, since Inductor's autotuner would remember times taken on a busy GPU."""
    yield Step("compile", _COMPILE_SECONDS)
    from torch._inductor.compile_fx import compile_fx

    class StopAfterCompile(Exception):
        pass

    def stop(*_: Any) -> None:
        raise StopAfterCompile

    def backend(graph: Any, inputs: Any) -> Callable[..., None]:
        compile_fx(graph, inputs)
        return stop

    if machine.device.type == "cuda":
        torch.cuda.empty_cache()  # many of these share the GPU
    try:
        machine.compile(function, backend)(*arguments)
    except StopAfterCompile:
        return


def _ours(problem: Problem, kernels: Sequence[Built]) -> Contender:
    function, what, sha256 = verified(problem, kernels)
    return Contender(lambda arguments, _: function(**arguments, out=problem.out), what, sha256)


def _in_pytorch(task: BenchTask, product: LibraryProduct, row: Row) -> Callable[[Arguments, Operands], object]:
    if task.epilogue:
        row.pytorch = inspect.getsource(task.epilogue)
    else:
        row.pytorch = pytorch.source(task.recipe, task.size, product.fuses_bias)
    return product.around(task.recipe, task.size, task.epilogue or pytorch.define(row.pytorch))


def _quack(problem: Problem, out: Path) -> Contender | None:
    """QuACK's best config. A separate run picks it, so that its reported time is not the luckiest of many."""
    kernels = quack.kernels(out, problem.recipe, problem.size, problem.machine.device)
    if not kernels:
        return None
    faults = {config: kernel.check(problem.sets[0]) for config, kernel in kernels.items()}
    right = {config: kernel for config, kernel in kernels.items() if not faults[config]}
    method = Method(_SELECTION_SECONDS_PER_CONFIG * len(right), least_rounds=3)
    selection = race(right, [(arguments,) for arguments in problem.sets], method, clock=problem.machine.clock)
    if not selection.timings:
        raise Refused(next(filter(None, [*selection.failures.values(), *faults.values()])))
    best = min(selection.timings, key=lambda config: selection.timings[config].microseconds)
    return Contender(lambda arguments, _: right[best](arguments), f"QuACK {best}, the best of {len(right)} configs")
