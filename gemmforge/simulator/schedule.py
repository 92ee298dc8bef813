"""One block's partitions and asynchronous queues, and the order in which their work happens.

Each agent numbers its own work. A `VectorClock` says how much of each agent's work its owner knows to be finished, and
only waits and barriers pass that knowledge on. So a race is found whichever way the simulator happened to run it.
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
    """A piece of an agent's work. Its number is infinite until it has one."""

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
class Obstacle:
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
        self.obstacle: Obstacle | None = None
        self.result: Any = None
        cta.partitions.append(self)

    def run(self) -> None:
        with np.errstate(all="ignore"):
            self.result = self.work()

    def event(self, what: str) -> Event:
        return Event(what, self, self.clock[self])

    def publish(self) -> VectorClock:
        """What it knows now. The work that it does next is not covered."""
        known = VectorClock(self.clock)
        self.clock[self] += 1
        return known

    def pause(self) -> None:
        self.cta.scheduler.switch()

    def wait_for(self, obstacle: Obstacle) -> None:
        self.obstacle = obstacle
        while not obstacle.cleared():
            self.pause()
            if not obstacle.cleared():
                obstacle.in_flight.popleft()()
        self.obstacle = None


@dataclass
class Cta:
    """One program of the grid. In Gluon that is a whole cluster, where there are clusters."""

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
        """The favourite runs as far ahead as it can, and blocks differ in their favourites.

        Asynchronous work lands only when no partition can go on without it.
        """
        live = [partition for partition in self.partitions if not partition.dead]
        turn = self.index // 2 % len(live)
        live = (live[turn:] + live[:turn])[:: 1 if self.index % 2 else -1]
        obstacles = {partition: partition.obstacle for partition in live if partition.obstacle}
        for partition in live:
            if partition not in obstacles or obstacles[partition].cleared():
                return partition
        for partition, obstacle in obstacles.items():
            if obstacle.in_flight:
                return partition
        waits = "; ".join(filter(None, (obstacle.describe() for obstacle in obstacles.values())))
        # Thrown into a partition, which passes it on, so that the error names the line at which that one waits.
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
    parent.wait_for(Obstacle(lambda: all(child.dead for child in children)))
    for child in children:
        parent.clock.learn(child.clock)
    return children[0].result


def _bind(function: Callable[..., Any], arguments: Any) -> Callable[[], Any]:
    return lambda: function(*arguments)
