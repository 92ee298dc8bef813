"""Prints the jobs that finish reductions over whole rows and columns."""

from collections.abc import Set
from dataclasses import dataclass

from ..epilogue.ir import in_order
from ..plan.epilogue.finish import Job
from ..plan.epilogue.values import Value
from ..plan.kernel_spec import FamilyParams, KernelSpec
from .printer import Body, EpiloguePrinter, as_tuple
from .spellings import function_name

_LOCALS = ("batch", "tile", "element", "inside", "phase")


@dataclass(frozen=True)
class JobBody:
    length: Body
    lines: list[str]


def job_body(spec: KernelSpec[FamilyParams], reserved: Set[str], job: Job) -> JobBody:
    numbered = {f"{stem}{at}" for stem in ("length", "finish") for at in range(len(spec.schedule.program.finish.jobs))}
    length, body = (_JobPrinter(spec, {*reserved, *_LOCALS, *numbered}, job) for _ in range(2))
    length.define([job.count])
    body.print_job()
    return JobBody(Body(length.lines, [length.text[job.count]]), body.lines)


class _JobPrinter(EpiloguePrinter):
    def __init__(self, spec: KernelSpec[FamilyParams], reserved: Set[str], job: Job) -> None:
        super().__init__(spec, reserved)
        self.job = job
        self.names = spec.schedule.program.finish.names
        self._loop = "range({})" if spec.plan.backend == "gluon" else "cutlass.range({}, unroll=1)"

    def print_job(self) -> None:
        for total in (value for value in self.job.values if value.op == "total"):
            self._print_total(total)
        self.define([root for store in self.job.stores for root in (store.value, *store.index)])
        for store in self.job.stores:
            tensor, value, index = store.tensor, store.value, store.index
            place = f"arguments.{self.arguments.pointers[tensor].name}, {as_tuple(self.text[each] for each in index)}"
            self.lines.append(
                f'store_element({place}, inside, {self.text[value]}, "{tensor.storage}", {self.job.lanes})'
            )

    def load(self, read: Value) -> str:
        view = f"arguments.{self.arguments.pointers[read.detail].name}"
        return f'load({view}, {as_tuple(self.text[index] for index in read.args)}, "{read.detail.storage}", 1)'

    def _print_total(self, total: Value) -> None:
        """What does not vary along the loop is computed before it, and what does is forgotten after it."""
        x, steps, identity = total.args
        varying = [value for value in in_order([x]) if value.varies[1]]
        self.define([steps, identity, *(arg for value in varying for arg in value.args if not arg.varies[1])])
        name, first, lanes = self._name(self.names.get(total, "total")), self._name("first"), self.job.lanes
        self.lines.append(f"{name} = start_total({self.text[identity]}, element)")
        self.lines.append(f"for {first} in {self._loop.format(f'0, {self.text[steps]}, {lanes * lanes}')}:")
        outside, self.lines, self._first = self.lines, [], first
        self.define([x])
        folded = f'across_steps({self.text[x]}, "{total.detail}", {lanes})'
        self.lines.append(f"{name} = {function_name(total.detail)}({name}, {folded})")
        self.lines = [*outside, *(f"    {line}" for line in self.lines)]
        for value in varying:
            self.text.pop(value, None)
            self._compound.discard(value)
        self.text[total] = name

    def _expression(self, value: Value) -> str:
        match value.op:
            case "batch" | "element":
                return value.op
            case "step":
                return f"step_index({self._first}, {self.job.lanes})"
            case "listed_row":
                return f"listed_row(arguments.scatter, {self.text[value.args[0]]})"
        return super()._expression(value)
