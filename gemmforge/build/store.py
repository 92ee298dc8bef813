"""The output folder's kernels, each stored under a hash of its inputs.

    OUT/kernels/RECIPE/TARGET-BACKEND-PLAN-KEY/   kernel.py, kernel.cubin or .hsaco, compile.log, record.json
    OUT/results/SHA256/                           evidence and timings of the binary with that hash
    OUT/failed/RECIPE/TARGET-BACKEND-PLAN-KEY/    kernel.py and compile.log of a compile that did not finish

No file names another by its path, so the folder may be moved or copied to another host.
"""

import contextlib
import dataclasses
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import BuildError
from ..files import locked, write_atomically
from ..plan.plan import Plan
from ..plan.tables import Entry, plan_to_json
from ..recipe.model import Recipe
from ..runtime import launch as launches
from ..runtime.launch import Cost, Launch
from . import toolchain
from .facts import BinaryFacts
from .files import digest, seal, sha256, unseal
from .job import CompileAttempt
from .results import Evidence, Results

if TYPE_CHECKING:
    from ..backends.render import Source

# Raise this whenever a record's fields, or the way its facts are read, change.
_FORMAT = 2
_DOUBLING_SPILL = 2000  # bytes a thread. On an H100, spills of 40 to 1900 added about that share to a kernel's time


@dataclass(frozen=True)
class _KernelResult:
    """What came of building one recipe with one plan."""

    recipe: Recipe
    plan: Plan

    @property
    def name(self) -> str:
        return f"{self.recipe.name} {self.plan.target} {self.plan.backend} {self.plan.label}"

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        plan = self.plan
        return {"recipe": self.recipe.name, "target": plan.target.name, "backend": plan.backend, "plan": plan.label}


@dataclass(frozen=True)
class Built(_KernelResult):
    """A binary that passed the gates."""

    launch: Launch
    source: Path
    binary: Path
    sha256: str
    cached: bool
    resources: dict[str, int]
    results: Results
    driver: int = 0  # as in `Binary`
    tuned: tuple[Entry, ...] = ()  # the tuning tables' entries for its plan
    ranks: tuple[int, ...] = ()  # each one's place among the recipe's entries: where ranges overlap, the lowest wins

    @property
    def image(self) -> bytes:
        image = self.binary.read_bytes()
        if sha256(image) != self.sha256:
            raise BuildError(f"{self.binary} has changed since it was built. Build again.")
        return image

    @property
    def evidence(self) -> Evidence:
        return self.results.evidence

    def summary(self) -> dict[str, Any]:
        files = {"source": str(self.source), "binary": str(self.binary), "sha256": self.sha256}
        state = {"cached": self.cached, "evidence": self.evidence, "tuned": bool(self.tuned), "driver": self.driver}
        return {**super().summary(), **files, **state, "resources": self.resources}


@dataclass(frozen=True)
class Failed(_KernelResult):
    problem: str
    log: Path | None = None

    def summary(self) -> dict[str, Any]:
        return {**super().summary(), "problem": self.problem, "log": self.log and str(self.log)}

    def __str__(self) -> str:
        return f"{self.name}: {self.problem}" + (f"\n  See {self.log}" if self.log else "")


@dataclass(frozen=True)
class Record:
    """A finished compile whose files are intact. One that fails the gates is kept too, so it is not compiled again."""

    folder: Path
    binary: Path
    sha256: str
    launch: Launch
    launch_digest: str
    facts: BinaryFacts
    compiler: str

    @property
    def source(self) -> Path:
        return self.folder / "kernel.py"

    @property
    def log(self) -> Path:
        return self.folder / "compile.log"


def source_key(source: "Source", plan: Plan) -> str:
    """A hash of everything that affects a binary, except the compiler's version.

    A host with no compiler cannot know that version, so the record holds it. The launch's cost affects only dispatch,
    and `may_spill` only the gates, so they are left out too.
    """
    launch = {**dataclasses.asdict(source.launch), "cost": None}
    plan = dataclasses.replace(plan, may_spill=False)
    made_from = (source.text, plan.target.name, plan_to_json(plan), launch, list(source.instructions))
    return digest(_FORMAT, toolchain.driver_digest(), *made_from)


def without_summary(source: str) -> str:
    """The heading comment names the target. Without it, targets with the same code share a proxy or a simulation."""
    return re.sub(r"\A(#.*\n)+", "", source)


def _with_spills(cost: Cost, spilled_bytes: int) -> Cost:
    """Only the compiler knows of them."""
    by_tile = tuple(_with_spills(each, spilled_bytes) for each in cost.by_tile)
    return dataclasses.replace(cost, step=cost.step * (1 + spilled_bytes / _DOUBLING_SPILL), by_tile=by_tile)


class Store:
    def __init__(self, out: Path) -> None:
        self.out = out.absolute()

    def folder(self, recipe: Recipe, plan: Plan, key: str, section: str = "kernels") -> Path:
        return self.out / section / recipe.stem / f"{plan.target}-{plan.backend}-{plan.label}-{key[:12]}"

    def find(self, recipe: Recipe, plan: Plan, key: str) -> Record | None:
        """None if it is missing, damaged, or from another version of a compiler that this host has."""
        record = self._read(self.folder(recipe, plan, key), key)
        return record if record and toolchain.version_for(plan) in (None, record.compiler) else None

    def add(self, recipe: Recipe, plan: Plan, key: str, text: str, attempt: CompileAttempt) -> Record:
        """Fills a temporary folder and renames it. If another build got there first, its record is kept."""
        product, folder = attempt.product, self.folder(recipe, plan, key)
        assert product is not None
        binary = "kernel.hsaco" if plan.target.vendor == "amd" else "kernel.cubin"
        files = {"kernel.py": text.encode(), binary: product.image}
        launch = launches.to_json(dataclasses.replace(product.launch, cost=Cost()))
        content = {
            "key": key,
            "compiler": attempt.compiler,
            "binary": binary,
            "files": {name: sha256(data) for name, data in files.items()},
            "launch": launch,
            "facts": dataclasses.asdict(product.facts),
        }
        files |= {"compile.log": attempt.log.encode(), "record.json": seal(content, _FORMAT)}
        with self._writing() as temporary:
            record = self._read(folder, key)
            if record is None or record.compiler != attempt.compiler:
                for name, data in files.items():
                    (temporary / name).write_bytes(data)
                shutil.rmtree(folder, ignore_errors=True)
                folder.parent.mkdir(parents=True, exist_ok=True)
                temporary.rename(folder)
                record = self._read(folder, key)
            shutil.rmtree(self.folder(recipe, plan, key, "failed"), ignore_errors=True)
        if record is None:
            raise BuildError(f"{folder} does not hold what was just written to it.")
        return record

    def add_failure(self, recipe: Recipe, plan: Plan, key: str, text: str, log: str) -> Path:
        """Writes the source and log for people to read. A failure is not cached: a crash or time-out may not recur."""
        folder = self.folder(recipe, plan, key, "failed")
        if text:
            write_atomically(folder / "kernel.py", text.encode())
        write_atomically(folder / "compile.log", log.encode())
        return folder / "compile.log"

    def built(self, recipe: Recipe, fingerprint: str, plan: Plan, record: Record, cost: Cost, cached: bool) -> Built:
        resources = {
            "registers": record.facts.registers,
            "shared_bytes": record.facts.static_shared_bytes + record.launch.shared_bytes,
            "spilled_bytes": record.facts.spilled_bytes,
            "serialized_mma": record.facts.serialized_mma,
        }
        results = Results(self.out / "results" / record.sha256, digest(fingerprint, record.launch_digest))
        launch = dataclasses.replace(record.launch, cost=_with_spills(cost, record.facts.spilled_bytes))
        driver = max(plan.target.oldest_driver, 1000 * record.facts.cuda_major) if plan.target.vendor == "nvidia" else 0
        files = (record.source, record.binary, record.sha256)
        return Built(recipe, plan, launch, *files, cached, resources, results, driver)

    def prune(self, keep: Collection[Path]) -> int:
        """Removes the other kernels, and returns how many. Results stay: they are small, and cost GPU time."""
        with self._writing():
            folders = [folder for part in ("kernels", "failed") for folder in self.out.glob(f"{part}/*/*-*-*-*/")]
            unused = [folder for folder in folders if folder not in keep]
            for folder in unused:
                shutil.rmtree(folder)
                with contextlib.suppress(OSError):
                    folder.parent.rmdir()
        return len(unused)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Path]:
        """Locks the store, and gives an empty temporary folder."""
        temporary = self.out / "kernels" / ".aside"
        temporary.parent.mkdir(parents=True, exist_ok=True)
        with locked(temporary.parent / ".lock"):
            shutil.rmtree(temporary, ignore_errors=True)
            try:
                temporary.mkdir()
                yield temporary
            except OSError as error:
                raise BuildError(f"cannot write to {self.out}: {error.strerror}") from error
            finally:
                shutil.rmtree(temporary, ignore_errors=True)

    @staticmethod
    def _read(folder: Path, key: str) -> Record | None:
        content = unseal(folder / "record.json", _FORMAT)
        if content is None or content["key"] != key:
            return None
        try:
            if any(sha256((folder / name).read_bytes()) != expected for name, expected in content["files"].items()):
                return None
        except OSError:
            return None
        binary, launch = content["binary"], content["launch"]
        return Record(
            folder,
            folder / binary,
            content["files"][binary],
            launches.from_json(launch),
            digest({**launch, "cost": None}),
            BinaryFacts(**content["facts"]),
            content["compiler"],
        )
