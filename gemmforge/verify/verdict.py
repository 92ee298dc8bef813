"""The outcome of a check, worded so that a kernel can be debugged from the log alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field

_MOST_UNBOUNDED = 0.9  # as a fraction of one output; above it, a pass proves too little
_FAILURES_IN_FULL = 4
_RUNS_SHOWN = 10


@dataclass(frozen=True)
class Failure:
    case: str  # the size, the data and the grid
    output: str  # empty if the call itself failed
    problem: str
    details: tuple[str, ...] = ()

    @property
    def headline(self) -> str:
        return f"{self.case}: " + (f"output `{self.output}`: " if self.output else "") + self.problem

    def __str__(self) -> str:
        return "\n".join([self.headline, *(f"    {line}" for line in self.details)])


@dataclass(frozen=True)
class Coverage:
    """How much the bounds on one output say."""

    elements: int = 0
    exact: int = 0  # only one value passes
    unbounded: int = 0  # a bound is infinite, any value of the dtype passes, or NaN does, as unwritten poison would

    def __add__(self, other: "Coverage") -> "Coverage":
        return Coverage(self.elements + other.elements, self.exact + other.exact, self.unbounded + other.unbounded)


@dataclass
class Verdict:
    failures: list[Failure] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)  # cases
    coverage: dict[str, Coverage] = field(default_factory=dict)  # by output

    @property
    def ok(self) -> bool:
        return not self.failures and not self.unchecked

    @property
    def elements(self) -> int:
        return self._total.elements

    @property
    def exact(self) -> float:
        return self._total.exact / max(1, self.elements)

    @property
    def unbounded(self) -> float:
        return self._total.unbounded / max(1, self.elements)

    @property
    def unchecked(self) -> list[str]:
        """Outputs that are almost wholly unbounded."""
        return [name for name, part in self.coverage.items() if part.unbounded > _MOST_UNBOUNDED * part.elements]

    @property
    def _total(self) -> Coverage:
        return sum(self.coverage.values(), Coverage())

    @property
    def complaint(self) -> str:
        return f"{'wrong results' if self.failures else 'not checked'}: {self}"

    def cover(self, coverage: dict[str, Coverage]) -> None:
        for name, part in coverage.items():
            self.coverage[name] = self.coverage.get(name, Coverage()) + part

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.ok:
            return f"right in {self.elements:,} elements ({self.exact:.0%} exact, {self.unbounded:.1%} unbounded)"
        lines = [str(failure) for failure in self.failures[:_FAILURES_IN_FULL]]
        lines += [failure.headline for failure in self.failures[_FAILURES_IN_FULL:]]
        lines += [
            f"output `{name}` cannot be checked: on the test data, over {_MOST_UNBOUNDED:.0%} of its elements are NaN "
            "or have no bound"
            for name in self.unchecked
        ]
        if self.failures:
            lines += [f"right: {case}" for case in self.passed]
        return "\n".join(lines)


def pattern(indices: Sequence[int], length: int) -> str:
    """Sorted indices along an axis, as runs and by their residues, which point at lanes, warps and tiles."""
    if len(indices) == length:
        return f"all {length}"
    text = f"{len(indices)} of {length}: {_runs(indices)}"
    for period in (2, 4, 8, 16, 32, 64, 128, 256):
        residues = sorted({index % period for index in indices})
        if len(residues) < period and len(indices) >= 2 * len(residues):
            return f"{text}; modulo {period}: {_runs(residues)}"
    return text


def _runs(indices: Sequence[int]) -> str:
    runs: list[list[int]] = []
    for index in indices:
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in runs]
    return ", ".join(words if len(words) <= _RUNS_SHOWN else [*words[: _RUNS_SHOWN - 1], "...", words[-1]])
