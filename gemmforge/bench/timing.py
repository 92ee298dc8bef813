"""Times callables against one another: CUDA graphs over rotating arguments, replayed in turns.

sets = rotation(lambda seed: make_arguments(seed), bytes_per_set, l2_bytes)
result = race({"ours": kernel, "bare": torch.mm}, sets, Method(seconds=0.3), twice="bare")
result.timings["ours"].microseconds
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

Regime = Literal["steady", "burst"]
REGIMES: dict[Regime, str] = {
    "steady": "contenders take turns back to back, and the GPU never rests",
    "burst": "the GPU rests before each turn for three times the turn's length",
}

_WARM_UP_SHARE = 0.2
_REST_FACTOR = 3
_MOST_CALLS = 512
_MOST_SETS = 256
_MOST_ROUNDS = 2000

Arguments = TypeVar("Arguments")


@dataclass(frozen=True)
class Method:
    seconds: float = 0.3  # for the whole race; slow contenders overrun it to get `least_rounds`
    regime: Regime = "steady"
    least_rounds: int = 5
    turn_microseconds: float = 1000.0  # long enough that the gap between two graphs is negligible


@dataclass(frozen=True)
class Timing:
    microseconds: float  # the median of one call
    spread: float  # the interquartile range, over the median
    samples: int

    @staticmethod
    def of(samples: Sequence[float]) -> "Timing":
        median = statistics.median(samples)
        low, _, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else [median] * 3
        return Timing(median, (high - low) / median if median > 0 else 0.0, len(samples))


@dataclass
class Race:
    timings: dict[str, Timing] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # contenders that raised, with the message
    noise: float | None = None  # the relative gap between two timings of the same contender


class Clock(Protocol):
    """Captures and times graphs on the device."""

    def capture(self, work: Callable[[], None]) -> Any:
        """Run `work` once, and then record it as a graph."""

    def time(self, graphs: Sequence[Any], rest: float = 0.0) -> list[float]:
        """Replay the graphs in order, each after `rest` seconds, and give each one's microseconds."""

    def release(self) -> None:
        """Drop the graphs."""


class CudaClock:
    def __init__(self) -> None:
        import torch

        self._cuda: Any = torch.cuda
        self._stream = self._cuda.Stream()
        self._pool = self._cuda.graph_pool_handle()
        # All live until `release`: they share a memory pool and cuBLAS's workspace, which deleting one may free.
        self._graphs: list[Any] = []

    def capture(self, work: Callable[[], None]) -> Any:
        self._cuda.synchronize()
        with self._cuda.stream(self._stream):
            work()
            self._cuda.synchronize()
            graph = self._cuda.CUDAGraph()
            self._graphs.append(graph)
            # Not `torch.cuda.graph`, which empties the allocator's cache for every graph.
            graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        return graph

    def time(self, graphs: Sequence[Any], rest: float = 0.0) -> list[float]:
        events = [[self._cuda.Event(enable_timing=True) for _ in range(2)] for _ in graphs]
        with self._cuda.stream(self._stream):
            for index, (graph, (start, end)) in enumerate(zip(graphs, events, strict=True)):
                if rest:
                    self._cuda.synchronize()
                    time.sleep(rest)
                if rest or index == 0:
                    self._cuda._sleep(400_000)  # a short spin, so that the host's launch is not timed
                start.record()
                graph.replay()
                end.record()
        self._cuda.synchronize()
        return [1e3 * start.elapsed_time(end) for start, end in events]

    def release(self) -> None:
        self._graphs.clear()
        self._pool = self._cuda.graph_pool_handle()
        self._cuda.empty_cache()


def rotation(make: Callable[[int], Arguments], bytes_per_set: int, l2_bytes: int) -> list[Arguments]:
    """Enough argument sets, by seed, that each has left the L2 cache before its next use."""
    least = 1 if bytes_per_set > 16 * l2_bytes else 2
    count = max(least, math.ceil(4 * l2_bytes / max(1, bytes_per_set)))
    return [make(seed) for seed in range(min(count, _MOST_SETS))]


def turn_order(count: int, round_index: int) -> list[int]:
    """A row of a balanced Latin square: each contender takes every place, and follows every other, equally often.

    A plain rotation would keep each one's predecessor, and a GEMM runs faster after light work.
    """
    zigzag = [(place + 1) // 2 if place % 2 else -(place // 2) for place in range(count)]
    order = [(offset + round_index) % count for offset in zigzag]
    return order[::-1] if (round_index // count) % 2 else order


def race(
    contenders: Mapping[str, Callable[..., object]],
    argument_sets: Sequence[Sequence[Any]],
    method: Method = Method(),
    *,
    twice: str | None = None,
    clock: Clock | None = None,
) -> Race:
    """Time each `contender(*arguments)`. The one named `twice` is timed twice, to measure the noise."""
    clock = clock or CudaClock()
    result = Race()
    entrants = [*contenders, twice] if twice is not None and twice in contenders else [*contenders]

    def capture_all(laps: int) -> list[tuple[str, Any]]:
        captured = []
        for name in entrants:
            if name not in result.failures:
                try:
                    captured.append((name, clock.capture(_laps(contenders[name], argument_sets, laps))))
                except Exception as error:
                    result.failures[name] = f"{type(error).__name__}: {error}"
        return captured

    try:
        laps, runners = 1, capture_all(1)
        if runners:
            # A graph's first replay uploads it, so the second is the one to trust.
            fastest = min(clock.time([graph for _, graph in runners] * 2)[len(runners) :])
            laps = max(1, min(round(method.turn_microseconds / max(fastest, 1.0)), _MOST_CALLS // len(argument_sets)))
            runners = capture_all(laps) if laps > 1 else runners
        turns = _take_turns([graph for _, graph in runners], method, clock) if runners else []
    finally:
        clock.release()

    for (name, _), microseconds in zip(runners, turns, strict=True):
        timing = Timing.of([turn / (laps * len(argument_sets)) for turn in microseconds])
        if name not in result.timings:
            result.timings[name] = timing
        elif timing.microseconds > 0:
            result.noise = abs(result.timings[name].microseconds / timing.microseconds - 1)
    return result


def _laps(function: Callable[..., object], argument_sets: Sequence[Sequence[Any]], laps: int) -> Callable[[], None]:
    def work() -> None:
        for _ in range(laps):
            for arguments in argument_sets:
                function(*arguments)

    return work


def _take_turns(graphs: Sequence[Any], method: Method, clock: Clock) -> list[list[float]]:
    """Each graph's microseconds in every round after the warm-up."""
    count = len(graphs)
    round_seconds = max(sum(clock.time(graphs)) * 1e-6, 1e-6)
    rest = _REST_FACTOR * round_seconds / count if method.regime == "burst" else 0.0
    affordable = min(int(method.seconds / (round_seconds + rest * count)), _MOST_ROUNDS)
    warm_up = 0 if rest else int(affordable * _WARM_UP_SHARE)
    rounds = max(method.least_rounds, affordable - warm_up)

    schedule = [index for round_index in range(warm_up + rounds) for index in turn_order(count, round_index)]
    samples: list[list[float]] = [[] for _ in graphs]
    for index, microseconds in zip(schedule, clock.time([graphs[index] for index in schedule], rest), strict=True):
        samples[index].append(microseconds)
    return [turns[warm_up:] for turns in samples]
