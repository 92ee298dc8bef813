"""Which thread holds which element. Everything about groups, from who owns one to how it is reduced, follows."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from .values import Domain


class NoLayoutError(Exception):
    """Groups of this span would cut across what the threads hold."""


@dataclass(frozen=True)
class Axis:
    """A thread holds the positions `offset + (the strides of its index's set bits)`, one for each offset."""

    length: int
    offsets: tuple[int, ...]
    strides: tuple[tuple[int, int], ...]  # (bit of the thread's index among those that share the tile, stride)

    @staticmethod
    def of(length: int, strides: dict[int, int]) -> "Axis":
        """Threads take the given powers of two, and registers take all that is left."""
        taken = sum(strides.values())
        return Axis(length, tuple(i for i in range(length) if not i & taken), tuple(sorted(strides.items())))

    def at_span(self, span: Fraction) -> "Axis":
        """One element for every `span` of these. Threads that shared a group now hold copies of it."""
        if span.numerator == 1:
            times = span.denominator
            offsets = tuple(offset * times + i for offset in self.offsets for i in range(times))
            return Axis(self.length * times, offsets, tuple((bit, stride * times) for bit, stride in self.strides))
        size = span.numerator
        even_part = size & -size
        straddles = size != even_part and any(stride >= even_part for _, stride in self.strides)
        if span.denominator > 1 or self.length % size or straddles:
            raise NoLayoutError
        offsets = tuple(dict.fromkeys(offset // size for offset in self.offsets))
        return Axis(self.length // size, offsets, tuple((bit, s // size) for bit, s in self.strides if s >= size))

    def split(self, run: int, members: int) -> "Axis":
        """Of each member, where they take turns at `run` elements. Threads that held different members hold copies."""
        period = run * members
        self._check_runs(run, period)
        offsets = tuple(dict.fromkeys(offset // period * run + offset % run for offset in self.offsets))
        strides = tuple((bit, s if s < run else s // members) for bit, s in self.strides if not run <= s < period)
        return Axis(self.length // members, offsets, strides)

    def joined(self, run: int, members: int) -> "Axis":
        """The inverse of `split`: a thread holds its elements of every member."""
        self._check_runs(run, run)
        offsets = [(at // run * members + member) * run + at % run for at in self.offsets for member in range(members)]
        strides = tuple((bit, s if s < run else s * members) for bit, s in self.strides)
        return Axis(self.length * members, tuple(sorted(offsets)), strides)

    def _check_runs(self, run: int, period: int) -> None:
        even_part = run & -run
        if self.length % period or (run != even_part and any(stride >= even_part for _, stride in self.strides)):
            raise NoLayoutError

    def halved(self, bit: int) -> "Axis | None":
        """Threads that differ in that bit keep half of the positions each, and their runs if they can."""
        for stride in reversed(powers(1, 2 * self.length)):
            if all(offset ^ stride in self.offsets for offset in self.offsets):
                offsets = tuple(offset for offset in self.offsets if not offset & stride)
                return Axis(self.length, offsets, tuple(sorted((*self.strides, (bit, stride)))))
        return None

    @property
    def bits(self) -> set[int]:
        return {bit for bit, _ in self.strides}

    @property
    def run(self) -> int:
        """How many adjacent, aligned elements one thread holds."""
        return min([self.length & -self.length, *(stride for _, stride in self.strides)])


class Layout(NamedTuple):
    rows: Axis
    cols: Axis

    def of_domain(self, domain: Domain) -> "Layout":
        run, members, joined = domain.runs
        if joined:
            cols = self.cols.at_span(domain.cols * members).joined(run, members)
        else:
            cols = self.cols.at_span(domain.cols / members).split(run, members)
        return Layout(self.rows.at_span(domain.rows), cols)

    def reduce_scattered(self, fine: "Layout", warp_size: int) -> "Layout":
        """Of a reduction's result. Lanes that would hold copies divide the groups, which takes fewer shuffles."""
        rows, cols = self
        for bit in sorted(bit for bit in fine.bits - self.bits if 1 << bit < warp_size):
            if fewer := rows.halved(bit):
                rows = fewer
            elif fewer := cols.halved(bit):
                cols = fewer
        return Layout(rows, cols)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.length, self.cols.length

    @property
    def registers(self) -> int:
        return len(self.rows.offsets) * len(self.cols.offsets)

    @property
    def bits(self) -> set[int]:
        return self.rows.bits | self.cols.bits


def powers(first: int, limit: int) -> list[int]:
    """`first`, twice that, and so on, below `limit`."""
    return [first << shift for shift in range((limit // first).bit_length() - 1)]


def thread_layout(shape: tuple[int, int], threads: int, across: list[int], down: list[int]) -> Layout:
    """The lowest bits of a thread's index take the strides `across` the columns, and the next ones `down` the rows."""
    bits = iter(range(threads.bit_length() - 1))
    cols = {bit: stride for stride, bit in zip(across, bits, strict=False)}
    rows = {bit: stride for stride, bit in zip(down, bits, strict=False)}
    return Layout(Axis.of(shape[0], rows), Axis.of(shape[1], cols))


def coalesced(shape: tuple[int, int], threads: int, run: int) -> Layout:
    """Each thread holds runs of adjacent columns, and the next thread holds the next runs."""
    return thread_layout(shape, threads, powers(run, shape[1]), powers(1, shape[0]))


@dataclass(frozen=True)
class GroupOwners:
    """How many registers of a thread, lanes and warps hold one group."""

    registers: int
    lanes: int
    warps: int

    @staticmethod
    def between(fine: Layout, coarse: Layout, warp_size: int) -> "GroupOwners":
        merged = fine.bits - coarse.bits
        lanes = sum(1 << bit < warp_size for bit in merged)
        return GroupOwners(fine.registers // coarse.registers, 1 << lanes, 1 << (len(merged) - lanes))
