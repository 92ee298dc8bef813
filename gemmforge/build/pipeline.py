"""Builds fallback chains: render, look in the store, compile, run the gates, and if one objects try the next plan."""

import contextlib
import dataclasses
import queue
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import RecipeError
from ..plan.plan import Plan
from ..recipe.model import Recipe
from ..recipe.serial import fingerprint
from ..targets import Target
from . import toolchain
from .executors import executor
from .gates import objections
from .index import IndexEntry
from .job import CompileAttempt, CompileJob
from .options import Options
from .progress import progress_bar
from .store import Built, Failed, Record, Store, source_key, without_summary
from .worker import run_job, stop_servers

if TYPE_CHECKING:
    from ..backends.render import Source


@dataclass
class FallbackChain:
    """Alternative plans for one binary, best first. The first that passes the gates is kept."""

    recipe: Recipe
    plans: tuple[Plan, ...]
    host: Target | None = None  # compile the source for this target, in place of the plan's
    # Filled in by `fill`.
    outcome: Built | Failed | None = None
    index_entry: IndexEntry | None = None
    rejected: list[str] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)  # every store folder that it used, which pruning keeps


@dataclass(frozen=True)
class _Try:
    chain: FallbackChain
    plan: Plan
    source: "Source"
    key: str


def fill(chains: Sequence[FallbackChain], options: Options) -> list[Built | Failed]:
    """Builds each chain and fills in its outcome. Gives the outcomes, in order."""
    if chains:
        with contextlib.ExitStack() as stack:
            advance = stack.enter_context(progress_bar("Building", len(chains), options.progress))
            _Pipeline(options, stack, advance).run(chains)
    return [chain.outcome for chain in chains if chain.outcome]


def render(recipe: Recipe, plan: Plan) -> "Source":
    from ..backends import render  # not needed when nothing has changed

    return render.render(recipe, plan)


class _Pipeline:
    def __init__(self, options: Options, stack: contextlib.ExitStack, advance: Callable[[], None]) -> None:
        self.options = options
        self.stack = stack
        self.advance = advance
        self.store = Store(options.out)
        self.pool: Executor | None = None
        self.waiting: dict[tuple[str, str], list[_Try]] = {}  # chains may share a plan, which is compiled once
        self.finished: queue.SimpleQueue[tuple[_Try, Future[CompileAttempt]]] = queue.SimpleQueue()
        self.compiled: set[str] = set()

    def run(self, chains: Sequence[FallbackChain]) -> None:
        for chain in chains:
            self._try_next(chain)
            while not self.finished.empty():
                self._collect(*self.finished.get())
        while self.waiting:
            self._collect(*self.finished.get())

    def _try_next(self, chain: FallbackChain) -> None:
        plan = chain.plans[len(chain.rejected)]
        try:
            source = render(chain.recipe, plan)
        except RecipeError as error:
            return self._finish(chain, Failed(chain.recipe, plan, str(error)))
        except Exception as error:
            log = self.store.add_failure(chain.recipe, plan, "render", "", traceback.format_exc())
            chain.folders.append(log.parent)
            problem = f"it did not render: {type(error).__name__}: {error}"
            return self._finish(chain, Failed(chain.recipe, plan, problem, log))

        if chain.host:
            plan = dataclasses.replace(plan, target=chain.host)
            source = dataclasses.replace(source, text=without_summary(source.text))
        this = _Try(chain, plan, source, source_key(source, plan))
        if record := self.store.find(chain.recipe, plan, this.key):
            self._judge(this, record)
        elif toolchain.compiler_version(plan.backend) or self.options.scheduler:
            self._submit(this)
        else:
            self._finish(chain, Failed(chain.recipe, plan, self._why_missing(this)))

    def _submit(self, this: _Try) -> None:
        sharers = self.waiting.setdefault((this.chain.recipe.name, this.key), [])
        sharers.append(this)
        if len(sharers) == 1:
            this = dataclasses.replace(this, source=this.source.formatted())
            self.pool = self.pool or self.stack.enter_context(self._executor())
            version = toolchain.version_for(this.plan)
            job = CompileJob(
                this.source, this.plan, toolchain.DRIVER, toolchain.driver_digest(), version, self.options.limits
            )
            self.pool.submit(run_job, job).add_done_callback(lambda future: self.finished.put((this, future)))

    @contextlib.contextmanager
    def _executor(self) -> Iterator[Executor]:
        try:
            with executor(self.options.jobs, self.options.scheduler) as pool:
                yield pool
        except KeyboardInterrupt:
            stop_servers()
            raise

    def _collect(self, first: _Try, future: Future[CompileAttempt]) -> None:
        try:
            attempt = future.result()
        except Exception as error:  # such as a cluster that lost its workers
            attempt = CompileAttempt(
                problem=f"its job was lost: {type(error).__name__}: {error}", log=traceback.format_exc()
            )
        place = (first.chain.recipe, first.plan, first.key, first.source.text)
        sharers = self.waiting.pop((first.chain.recipe.name, first.key))
        if attempt.product:
            record = self.store.add(*place, attempt)
            self.compiled.add(first.key)
            for this in sharers:
                self._judge(this, record)
        else:
            # No fallback here: a time-out must not change which plan is built, and a broken template must show.
            log = self.store.add_failure(*place, f"{attempt.log}\n{attempt.problem}\n".lstrip())
            for this in sharers:
                this.chain.folders.append(log.parent)
                self._finish(this.chain, Failed(this.chain.recipe, this.plan, attempt.problem, log))

    def _judge(self, this: _Try, record: Record) -> None:
        chain, recipe, plan, cost = this.chain, this.chain.recipe, this.plan, this.source.launch.cost
        chain.folders.append(record.folder)
        reasons = "; ".join(objections(record.facts, plan, record.launch))
        if not reasons:
            chain.index_entry = IndexEntry(plan, this.key, cost, record.compiler)
            cached = this.key not in self.compiled
            return self._finish(chain, self.store.built(recipe, fingerprint(recipe), plan, record, cost, cached))
        chain.rejected.append(f"{plan.label}: {reasons}")
        if len(chain.rejected) < len(chain.plans):
            return self._try_next(chain)
        if len(chain.plans) > 1:
            reasons = "\n    ".join(["no plan passes the gates", *chain.rejected])
        self._finish(chain, Failed(recipe, plan, reasons, record.log))

    def _finish(self, chain: FallbackChain, outcome: Built | Failed) -> None:
        chain.outcome = outcome
        self.advance()

    def _why_missing(self, this: _Try) -> str:
        folder = self.store.folder(this.chain.recipe, this.plan, this.key)
        if folder.exists():
            state = f"{folder} is damaged"
        elif any(folder.parent.glob(f"{this.plan.target}-{this.plan.backend}-{this.plan.label}-*")):
            state = f"{self.store.out} is stale: the recipe, the templates or gemmforge changed after it was built"
        else:
            state = f"it is not in {self.store.out}"
        compiler = toolchain.COMPILERS[this.plan.backend].requirement
        return f"{state}, and this host has no {compiler}. Install that, or build elsewhere and copy the folder here."
