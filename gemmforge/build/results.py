"""What has been learnt about a binary: its evidence and its timings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from ..files import write_atomically
from .files import seal, unseal

Evidence = Literal["compiled", "simulated", "proxy", "hardware"]
EVIDENCE: tuple[Evidence, ...] = get_args(Evidence)  # weakest first

_FORMAT = 1


@dataclass(frozen=True)
class Results:
    """One file a result, so that the results of two hosts merge by copying one folder over the other."""

    folder: Path  # named by the binary's hash
    subject: str  # a hash of the recipe's fingerprint and the launch: the same binary may be wrong for others

    def save(self, name: str, result: dict[str, Any]) -> None:
        write_atomically(self._path(name), seal(result, _FORMAT))

    def load(self, name: str) -> dict[str, Any] | None:
        return unseal(self._path(name), _FORMAT)

    def refute(self, level: Evidence, why: str) -> None:
        """Records a failed check in that level's own file, so that it is copied between hosts as a pass would be."""
        self.save(level, {"failed": why})

    def leave_open(self, level: Evidence, why: str) -> None:
        """Records a check that showed nothing either way."""
        self.save(level, {"unchecked": why})

    def passed(self, level: Evidence) -> bool:
        result = self.load(level)
        return result is not None and not result.keys() & {"failed", "unchecked"}

    @property
    def why_unchecked(self) -> str | None:
        results = (self.load(level) or {} for level in EVIDENCE[1:])
        return next((result["unchecked"] for result in results if "unchecked" in result), None)

    @property
    def evidence(self) -> Evidence:
        """Evidence is a result that is named after its level."""
        level, result = self._strongest()
        return "compiled" if "failed" in result else level

    @property
    def refutation(self) -> str | None:
        """Why the strongest check that it has had failed, if it did."""
        return self._strongest()[1].get("failed")

    def _strongest(self) -> tuple[Evidence, dict[str, Any]]:
        for level in EVIDENCE[:0:-1]:
            if (result := self.load(level)) is not None and "unchecked" not in result:
                return level, result
        return "compiled", {}

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.{self.subject[:12]}.json"
