"""Where and how a build runs. None of this changes what it makes."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Limits:
    """The limits on one compile, including the tools that it starts."""

    seconds: float = 300  # of CPU time, so that a busy host builds what an idle one does
    memory_bytes: int = 2 * 10**9
    wall_seconds: float = 3600  # for a compiler that hangs


@dataclass(frozen=True)
class Options:
    out: Path = Path("out")
    jobs: int | None = None  # one a core, unless given
    scheduler: str | None = None  # a Dask scheduler's address
    progress: bool = False
    limits: Limits = Limits()
