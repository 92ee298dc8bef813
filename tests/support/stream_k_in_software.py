"""Runs a rendered kernel's tile scheduler and fixup on the CPU, with one thread for each CTA.

The simulator runs only Gluon. Here the functions are the kernel's own, but for those that are inline PTX.
"""

import ast
import operator
from types import SimpleNamespace
from typing import NamedTuple

from greenlet import getcurrent, greenlet

from gemmforge.runtime.device import Call

_WORKSPACE = 0x7F0000000000  # its address
_CLASSES = ("Problem", "WorkTile", "TileScheduler")


class Predicate(int):
    def __invert__(self):
        return Predicate(not self)

    def __ror__(self, other):
        return Predicate(other or self)


class Accumulator:
    """It holds what was added and in which order, as a tree. The two sides of a sum commute."""

    element_type = float

    def __init__(self, steps):
        self.sum = steps

    def fill(self, _):
        self.sum = None

    def add(self, other):
        self.sum = other if self.sum is None else frozenset([self.sum, other])


def leaves(total):
    return [total] if isinstance(total, range) else [leaf for side in total for leaf in leaves(side)]


class Grid:
    """One launch. `memory` is the workspace by offset, and a word that it lacks holds `garbage()`."""

    def __init__(self, text, binary, geometry, work, garbage):
        self.memory, self.sums, self._garbage, self._blocks = {}, {}, garbage, geometry.blocks
        self._bytes = 4 * geometry.stream_k.workspace_words(geometry.cluster, operator.mul(*binary.launch.tile[:2]))
        call = Call(binary, geometry, work, {"partials": _WORKSPACE}, {})
        scalars = {"size", "depth", "tile", "geometry", "stream_k"}
        given = {each.name: call.value(each) for each in binary.launch.parameters if each.kind in scalars}
        self._names = names = _definitions(text)
        names["dynamic"] = SimpleNamespace(**given, cluster=geometry.cluster)
        names.update(
            cta_index=lambda: getcurrent().cta,
            cta_count=lambda: geometry.blocks,
            split_rank_and_count=lambda: (0, 1),
            read_counter=self._read,
            count_arrival=self._count_arrival,
            store_partial=lambda acc, at: self._write(at, acc.sum, names["PARTIAL_BYTES"]),
            add_stored_partial=lambda acc, at: acc.add(self._read(at)),
            ptx=lambda _, results, wanted, counter: self._write(counter, 0, 8),
        )
        self._problem = names["Problem"](*({**given, "partials": _WORKSPACE}[key] for key in names["Problem"]._fields))

    def run(self, choose):
        """`choose` picks the CTA that goes on, before each access to memory. Gives each tile's sum, by its corner."""
        running = [greenlet(self._consume) for _ in range(self._blocks)]
        for index, cta in enumerate(running):
            cta.cta = index
        while running:
            (cta := choose(running)).switch()
            running = [each for each in running if not (each is cta and cta.dead)]
        return self.sums

    def _consume(self):
        kernel = SimpleNamespace(**self._names)
        scheduler = kernel.make_scheduler(self._problem)
        for index in range(scheduler.first, scheduler.end, scheduler.stride):
            work = kernel.work_tile(scheduler, index)
            assert work.steps > 0
            acc = Accumulator(range(work.k_begin // kernel.TILE_K, work.k_begin // kernel.TILE_K + work.steps))
            if work.is_whole or kernel.fix_up(self._problem, acc, *kernel.find_split(scheduler, index)):
                assert (work.m0, work.n0) not in self.sums, "two CTAs finish one tile"
                self.sums[work.m0, work.n0] = acc.sum

    def _read(self, address):
        getcurrent().parent.switch()
        return self.memory.setdefault(address - _WORKSPACE, self._garbage())

    def _write(self, address, value, length):
        assert 0 <= address - _WORKSPACE <= self._bytes - length, "outside the workspace"
        getcurrent().parent.switch()
        self.memory[address - _WORKSPACE] = value

    def _count_arrival(self, counter, seen, zero, splits):
        found = self._read(counter)
        self.memory[counter - _WORKSPACE] = counted = (found if 0 <= found - zero < splits else zero) + 1
        return counted


def _definitions(text):
    """The kernel's functions and numbers, on Python's integers."""
    names = {"NamedTuple": NamedTuple, "I32": int, "I64": int, "BOOL": Predicate}
    for node in ast.parse(text).body:
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
            for argument in node.args.args:
                argument.annotation = None
        is_number = isinstance(node, ast.Assign) and not any(
            isinstance(each, ast.Call | ast.Attribute) or (isinstance(each, ast.Name) and each.id not in names)
            for each in ast.walk(node.value)
        )
        if is_number or isinstance(node, ast.FunctionDef) or getattr(node, "name", "") in _CLASSES:
            exec(compile(ast.Module([node], []), "<kernel>", "exec"), names)
    names.update(
        cute=SimpleNamespace(arch=SimpleNamespace(make_warp_uniform=int)),
        cutlass=SimpleNamespace(range=lambda *bounds, unroll: range(*bounds)),
        constant=lambda x, kind: kind(x),
        where=lambda condition, x, y: x if condition else y,
        quotient=lambda x, y: int(x / y),
        remainder=operator.mod,
        minimum=min,
        maximum=max,
        thread_index=int,
        sync_tile_threads=int,
        from_first_thread=Predicate,
    )
    return names
