"""Prints the tile program in the user's names. Both DSLs read the same text, through libraries with the same verbs."""

import builtins
import keyword
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from ..epilogue.fold import to_f32
from ..epilogue.ir import in_order
from ..plan.arguments import TmaCoordinate
from ..plan.epilogue.values import ACCUMULATOR, Domain, OutputStore, Value
from ..plan.kernel_spec import FamilyParams, KernelSpec
from ..plan.mainloop.operands import view_name
from .spellings import function_name, infix, takes_literals

_LONGEST_INLINE = 72
_LONGEST_FACTOR = 12
_LOCALS = ("acc", "parts", "preloaded", "staged", "arguments", "work", "_")


@dataclass(frozen=True)
class Body:
    """A function's statements, and the expressions that it returns."""

    lines: list[str]
    results: list[str]


def layout_name(domain: Domain) -> str:
    if domain == ACCUMULATOR:
        return "ACC_LAYOUT"
    name = "LAYOUT_" + "X".join(str(span).replace("/", "OVER") for span in (domain.rows, domain.cols))
    run, members, joined = domain.runs
    return f"{name}_{'JOINED' if joined else 'SPLIT'}_{members}X{run}" if members > 1 else name


def coordinate(place: TmaCoordinate) -> str:
    of_work = place.source in ("batch", "a_batch", "b_batch", "m0", "n0")
    source = f"work.{place.source}" if of_work else "0" if place.source == "zero" else place.source
    if place.span == 1:
        return source
    return f"{source} // {place.span}" if place.span > 1 else f"{source} * {1 / place.span}"


def of_segment(names: Sequence[str], owner: str) -> str:
    """The field of `owner` that belongs to the work tile's segment."""
    return _picked("work.segment", [f"{owner}.{name}" for name in names])


def operand_view(name: str, segments: Sequence[object], terms: int = 1) -> str:
    """The one for the work tile's segment and term."""
    names = ([view_name(name, segment, term) for segment in range(len(segments))] for term in range(terms))
    return _picked("work.term", [of_segment(own, "operands") for own in names])


def _picked(index: str, choices: Sequence[str]) -> str:
    return f"pick({index}, {as_tuple(choices)})" if len(choices) > 1 else choices[0]


def preload(spec: KernelSpec[FamilyParams], reserved: Set[str]) -> Body:
    """Issues the loads that go ahead of their subtile. They stay unconverted, so that nothing waits for them yet."""
    printer = EpiloguePrinter(spec, reserved)
    reads = spec.schedule.early.preloads
    printer.define([index for read in reads for index in read.args])
    return Body(printer.lines, [printer.load(read) for read in reads])


def look_up(spec: KernelSpec[FamilyParams], reserved: Set[str]) -> Body:
    """Issues the loads that serve a whole tile, from the first subtile's preloads."""
    printer, reads = EpiloguePrinter(spec, reserved), spec.schedule.early.lookups
    printer.unpack("preloaded", spec.schedule.early.preloads)
    for read in reads:
        printer.hold(read)
    return Body(printer.lines, [printer.given[read] for read in reads])


def epilogue(spec: KernelSpec[FamilyParams], reserved: Set[str], segment: int) -> Body:
    """Computes one subtile and does its direct stores. Returns the values that are stored through shared memory."""
    schedule = spec.schedule
    printer = EpiloguePrinter(spec, reserved)
    printer.unpack("preloaded", [*schedule.early.preloads, *schedule.early.lookups])
    printer.unpack("staged", list(schedule.staged_reads))
    stores = [store for store in schedule.program.stores if store.segment == segment]
    direct = [store for store in stores if store in schedule.direct_stores]
    printer.define(
        [
            *(store.value for store in stores),
            *(index for store in direct for index in (*store.index, *store.tensor.swizzled)),
        ]
    )
    for store in direct:
        printer.store(store, schedule.direct_stores[store])
    return Body(printer.lines, [printer.text[store.value] for store in stores if store in schedule.staged_stores])


class EpiloguePrinter:
    def __init__(self, spec: KernelSpec[FamilyParams], reserved: Set[str]) -> None:
        self.schedule = spec.schedule
        self.arguments = spec.epilogue
        self.names = spec.schedule.program.names
        self.lines: list[str] = []
        self.text: dict[Value, str] = {}
        self.given: dict[Value, str] = {}
        self._compound: set[Value] = set()
        self._taken = {*reserved, *_LOCALS, *dir(builtins), *keyword.kwlist}
        # Templates print some of these functions in loops, where `reserved` cannot see their names.
        self._taken |= {function_name(value.op) for value in self.schedule.program.all_values}
        self._taken |= {self.arguments.destination_by(rows) for rows in self.arguments.row_lists}
        self._numbers: Counter[str] = Counter()

    def unpack(self, source: str, reads: list[Value]) -> None:
        """Names the members of a tuple of reads that were made outside the function."""
        names = {read: self._name(f"{read.detail.name}_stored") for read in reads}
        if names:
            self.given |= names
            targets = ", ".join(names.values()) if len(names) > 1 else as_tuple(names.values())
            self.lines.append(f"{targets} = {source}")

    def hold(self, read: Value) -> None:
        """Names a read as it is stored."""
        self.define(list(read.args))
        self.given[read] = self._name(f"{read.detail.name}_stored")
        self.lines.append(f"{self.given[read]} = {self.load(read)}")

    def define(self, roots: list[Value]) -> None:
        order = in_order(roots)
        live, uses = set(roots), Counter(roots)
        for value in reversed(order):
            if value in live and value not in self.given and value not in self.text:
                live.update(value.args)
                uses.update(value.args)
        for value in [value for value in order if value in live and value not in self.text]:
            text = self._expression(value)
            wanted = self.names.get(value)
            simple = value.is_constant or re.fullmatch(r"[\w.]+(\[\d+\])?", text)
            if (wanted and not value.is_constant and text != wanted) or (
                not simple and (uses[value] > 1 or len(text) > _LONGEST_INLINE)
            ):
                name = self._name(wanted or _default_name(value))
                self.lines.append(f"{name} = {text}")
                text = name
            elif infix(value.op):
                self._compound.add(value)
            self.text[value] = text

    def load(self, read: Value) -> str:
        lanes = self.schedule.direct_reads[read]
        verb = "load_once" if lanes.kind == "uniform" and lanes.width > 1 else "load"
        view = f"arguments.{self.arguments.pointers[read.detail].name}"
        source = f'{view}, {self._tuple(read.args)}, "{read.detail.storage}"'
        if read in self.schedule.early.spread:
            return f"load_spread({source}, {self._spreading(read)})"
        if read.domain and lanes.period:
            return f"load_periodic({source}, {lanes.width}, {layout_name(read.domain)}, {lanes.period})"
        return f"{verb}({source}, {lanes.width})"

    def _spreading(self, read: Value) -> str:
        assert read.domain
        lanes = self.schedule.direct_reads[read]
        return f"{lanes.width}, {layout_name(read.domain)}, {int(read.varies[1])}, {lanes.period}"

    def store(self, store: OutputStore, width: int) -> None:
        view = f"arguments.{self.arguments.pointers[store.tensor].name}"
        index = [self.text[value] for value in store.index]
        if self.schedule.program.moves(store.tensor):
            row = -1 if store.tensor.transposed else -2
            index[row] = f"{self.arguments.destination(store.tensor)}(arguments, work, {index[row]})"
        if store.tensor.swizzled:
            rows, cols = (self.text[count] for count in store.tensor.swizzled)
            index[-2:] = [f"swizzled_place(where({index[-2]} < {rows}, {index[-2]}, -1), {index[-1]}, {cols})"]
        where = f"{view}, {as_tuple(index)}, {layout_name(store.domain)}"
        self.lines.append(f'store({where}, {self.text[store.value]}, "{store.tensor.storage}", {width})')

    def _expression(self, value: Value) -> str:
        match value.op:
            case "constant":
                return f"constant({_literal(value.detail)}, {value.register.upper()})"
            case "acc":
                return f"parts[{value.detail}]" if self.schedule.program.parts > 1 else "acc"
            case "number":
                return f"arguments.{self.arguments.numbers[value.detail].name}"
            case "given":
                return f"arguments.{self.arguments.given[value.detail].name}"
            case "size":
                return f"arguments.{value.detail}"
            case "k_end":
                return "work.k_end"
            case "batch":
                return f"work.{value.detail}_batch" if value.detail else "work.batch"
            case "read":
                stored = self.given.get(value) or self.load(value)
                if value in self.schedule.early.spread:
                    stored = f"from_lanes({stored}, {self._spreading(value)})"
                return f'upcast({stored}, "{value.detail.storage}")'
            case "rounded":
                return f'rounded({self.text[value.args[0]]}, "{value.detail}")'
            case "position" | "in_bounds" | "reduce" | "broadcast" | "member" | "join" | "random_words":
                return self._structural(value)
        operands = self._operands(value)
        if infix(value.op):
            return f" {infix(value.op)} ".join(operands)
        return f"{function_name(value.op)}({', '.join(operands)})"

    def _structural(self, value: Value) -> str:
        assert value.domain
        result = layout_name(value.domain)
        if value.op in ("position", "in_bounds"):
            first = coordinate(TmaCoordinate("n0" if value.detail else "m0", value.domain.span(value.detail)))
            if value.op == "in_bounds":
                return f"in_bounds({result}, {value.detail}, {self.text[value.args[0]]} - {first})"
            return f"{('row_index', 'col_index')[value.detail]}({result}, {first})"
        source = next((arg.domain for arg in value.args if arg.domain), None) or value.domain.scaled(1, len(value.args))
        x, domains = self.text[value.args[0]], f"{layout_name(source)}, {result}"
        match value.op:
            case "random_words":
                return f"random_words({', '.join(self.text[arg] for arg in value.args)}, {domains})"
            case "reduce":
                return f'reduce({x}, "{value.detail[1]}", {domains}, {value.detail[0]})'
            case "broadcast":
                return f"broadcast({x}, {domains}, {value.detail})"
            case "member":
                verb, (member, run) = "member" if value.register == "f32" else "integer_member", value.detail
                return (
                    f"{verb}_within({x}, {member}, {run}, {domains})"
                    if run > 1
                    else f"{verb}({x}, {member}, {domains})"
                )
        if value.detail > 1:
            return f"join_within({self._tuple(value.args)}, {value.detail}, {domains})"
        return f"join{len(value.args)}({', '.join(self.text[arg] for arg in value.args)}, {domains})"

    def _operands(self, value: Value) -> list[str]:
        """A plain literal takes its type from the operand beside it, so it needs one that is no literal."""
        typed = value.args[1:] if value.op == "where" else value.args
        plain = takes_literals(value.op) and not all(arg.is_constant for arg in typed)
        operands = []
        for arg in value.args:
            if plain and arg.is_constant and _is_ordinary(arg):
                operands.append(_factor(arg.detail) if (value.op, arg.register) == ("mul", "f32") else repr(arg.detail))
            else:
                operands.append(f"({self.text[arg]})" if infix(value.op) and arg in self._compound else self.text[arg])
        return operands

    def _tuple(self, values: Iterable[Value]) -> str:
        return as_tuple([self.text[value] for value in values])

    def _name(self, wanted: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9_]", "x", wanted)[:32].lstrip("_") or "t"
        # Constants are in capitals, and a single l, I or O reads as a digit.
        name = stem = f"{stem}_value" if not stem[0].islower() or stem == "l" else stem
        name = stem = f"t{stem}" if stem[0].isdigit() else stem
        while name in self._taken:
            self._numbers[stem] += 1
            name = f"{stem}_{self._numbers[stem]}"
        self._taken.add(name)
        return name


def as_tuple(items: Iterable[object]) -> str:
    texts = [str(item) for item in items]
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


def _default_name(value: Value) -> str:
    return ("row", "col")[value.detail] if value.op == "position" else "inside" if value.op == "in_bounds" else "t"


def _is_ordinary(constant: Value) -> bool:
    if constant.register == "f32":
        return bool(constant.detail == 0 or 2.0**-126 <= abs(constant.detail) < math.inf)
    return constant.register != "bool" and abs(constant.detail) < 2**31


def _factor(number: float) -> str:
    """A division by a constant has become a multiplication, which reads better as `(1 / 448)` than as its digits."""
    if len(repr(number)) > _LONGEST_FACTOR:
        divisor = f"{1 / number:.6g}"
        if to_f32(1 / float(divisor)) == to_f32(number):
            return f"(1 / {divisor})"
    return repr(number)


def _literal(number: bool | int | float) -> str:
    return repr(number) if math.isfinite(number) else f'float("{number}")'
