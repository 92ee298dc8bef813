"""One CTA's warp partitions and asynchronous queues, and the order in which their work happens.

Races are found with vector clocks. Each agent (a partition, a queue or an mbarrier) numbers its own work. A
`VectorClock` says how much of each agent's work happens before its owner's next step, and only waits and barriers
merge clocks. So a race is found in whatever order the simulator happened to run the two accesses.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from greenlet import getcurrent, greenlet

from .fault import SimulationError


class VectorClock(dict[object, float]):
    def learn(self, other: "VectorClock") -> None:
        for agent, count in other.items():
            if count > self.get(agent, 0):
                self[agent] = count


@dataclass
class Event:
    """A piece of an agent's work. Its number stays infinite until it is known, as for a TMA load in flight."""

    what: str
    agent: object
    number: float = math.inf

    def known_to(self, clock: VectorClock) -> bool:
        return self.number <= clock.get(self.agent, 0)


class Queue:
    """Asynchronous work that finishes in groups, oldest first, and not before something waits for it."""

    def __init__(self) -> None:
        self.open: list[Callable[[], None]] = []
        self.groups: deque[list[Callable[[], None]]] = deque()
        self.committed = 0

    def add(self, what: str, work: Callable[[], None]) -> Event:
        self.open.append(work)
        return Event(what, self, self.committed + 1)

    def commit(self) -> None:
        self.groups.append(self.open)
        self.open = []
        self.committed += 1

    def submit(self, what: str, work: Callable[[], None]) -> Event:
        event = self.add(what, work)
        self.commit()
        return event

    def finish(self, count: int) -> VectorClock:
        while self.groups and self.committed - len(self.groups) < count:
            for work in self.groups.popleft():
                work()
        return VectorClock({self: count})

    def wait(self, outstanding: int) -> None:
        this_partition().clock.learn(self.finish(self.committed - outstanding))


@dataclass
class WaitCondition:
    """What a partition waits for."""

    cleared: Callable[[], bool]
    describe: Callable[[], str] = str
    in_flight: deque[Callable[[], None]] = field(default_factory=deque)  # asynchronous work that may clear it


class Partition(greenlet):
    """Warps that run one function in step. The compiler orders their own accesses to shared memory."""

    def __init__(self, cta: "Cta", work: Callable[[], Any], warps: int, clock: VectorClock) -> None:
        super().__init__(parent=cta.scheduler)
        self.cta = cta
        self.work = work
        self.warps = warps
        self.clock = VectorClock(clock)
        self.clock[self] = 1
        self.queues: dict[str, Queue] = {}
        self.condition: WaitCondition | None = None
        self.result: Any = None
        cta.partitions.append(self)

    def run(self) -> None:
        with np.errstate(all="ignore"):
            self.result = self.work()

    def event(self, what: str) -> Event:
        return Event(what, self, self.clock[self])

    def publish(self) -> VectorClock:
        """A release: gives a copy of its clock and then advances it, so that its later work is not covered."""
        known = VectorClock(self.clock)
        self.clock[self] += 1
        return known

    def pause(self) -> None:
        self.cta.scheduler.switch()

    def wait_for(self, condition: WaitCondition) -> None:
        self.condition = condition
        while not condition.cleared():
            self.pause()
            if not condition.cleared():
                condition.in_flight.popleft()()
        self.condition = None


@dataclass
class Cta:
    """One Gluon program of the grid: a CTA, or a whole cluster, which is simulated as one CTA."""

    index: int
    count: int
    cluster_size: int
    regions: Sequence[Any]
    partitions: list[Partition] = field(default_factory=list)
    allocations: list[Any] = field(default_factory=list)
    scheduler: Any = field(default_factory=getcurrent)

    def run(self, kernel: Callable[[], Any], warps: int) -> None:
        main = Partition(self, kernel, warps, VectorClock())
        try:
            while not main.dead:
                self._next().switch()
            for allocation in self.allocations:
                allocation.check_idle(main.clock)
        finally:
            for partition in self.partitions:
                if partition:
                    partition.throw()

    def _next(self) -> Partition:
        """The first partition that can run, in a priority order that varies by CTA. It runs as far ahead as it can.

        Asynchronous work lands only when no partition can go on without it.
        """
        live = [partition for partition in self.partitions if not partition.dead]
        turn = self.index // 2 % len(live)
        live = (live[turn:] + live[:turn])[:: 1 if self.index % 2 else -1]
        conditions = {partition: partition.condition for partition in live if partition.condition}
        for partition in live:
            if partition not in conditions or conditions[partition].cleared():
                return partition
        for partition, condition in conditions.items():
            if condition.in_flight:
                return partition
        waits = "; ".join(filter(None, (condition.describe() for condition in conditions.values())))
        # Raised inside a partition, so that the traceback names the line at which it waits.
        return max(live, key=self.partitions.index).throw(SimulationError(f"deadlock: {waits}"))


def this_partition() -> Partition:
    return getcurrent()


def this_cta() -> Cta:
    return this_partition().cta


def queue(name: str) -> Queue:
    queues = this_partition().queues
    return queues.get(name) or queues.setdefault(name, Queue())


def warp_specialize(functions_and_args: Any, worker_num_warps: Any, worker_num_regs: Any = None) -> Any:
    parent = this_partition()
    known = parent.publish()
    children = [
        Partition(parent.cta, _bind(function, arguments), warps, known)
        for (function, arguments), warps in zip(functions_and_args, [parent.warps, *worker_num_warps], strict=True)
    ]
    children[0].queues = parent.queues  # the default partition is the same warps
    parent.wait_for(WaitCondition(lambda: all(child.dead for child in children)))
    for child in children:
        parent.clock.learn(child.clock)
    return children[0].result


def _bind(function: Callable[..., Any], arguments: Any) -> Callable[[], Any]:
    return lambda: function(*arguments)
