import sys
import time
from collections.abc import Sequence
from typing import Any

import click

from ..bench.text import markdown
from ..build import device
from ..build.executors import NoWorkerError, executor
from ..plan.tables import write_tuning
from ..tune.choose import choose_winners, entries_of, unchecked_winners
from ..tune.cluster import Logs, Settings, time_searches
from ..tune.log import Log
from ..tune.search import Search, plan_searches
from . import measuring
from .measuring import POSITIVE, deadline_in, gpu_needed, minutes_option, narrowed, only_option
from .shared import Request, counted, emit_json, print_notes, with_request


@click.command()
@with_request
@only_option
@click.option(
    "--candidates", type=click.IntRange(min=1), default=4, metavar="N", help="For each shape and backend. Default: 4."
)
@click.option(
    "--keep", type=click.IntRange(min=0), default=4, metavar="N", help="Most binaries to add to a recipe. Default: 4."
)
@click.option("--seconds", type=POSITIVE, default=0.03, metavar="S", help="Of timing, for each trial. Default: 0.03.")
@minutes_option
@click.option("--again", is_flag=True, help="Time everything again, instead of resuming.")
@click.option("--compile-only", is_flag=True, help="Only compile the candidates, as on a build host.")
def tune(request: Request, only: Sequence[str], candidates: int, keep: int, compile_only: bool, **how: Any) -> None:
    """Time the planner's best candidates on each recipe's `shapes`, and write the winners to tuning/ beside it.

    A stopped run resumes. Without a GPU it compiles the candidates, and makes tables from any timings in OUT/tuning.
    With --scheduler, workers that were started with --resources "TARGET=1" do the timing.
    """
    request = narrowed(request, only)
    outcome = request.build()
    searches = plan_searches(outcome.kernels, candidates, request.options)
    print_notes(f"candidate left out: {failure}" for search in searches for failure in search.failures)
    binaries = sum(len(search.kernels) for search in searches)
    trials = sum(len(each) for search in searches for each in search.trials.values())
    click.echo(f"{counted(binaries, 'candidate')} compiled, for {counted(trials, 'trial')}.", err=True)

    remote, logs = _time_on_cluster(request, searches, keep, **how) if not compile_only else ([], [])
    local = [search for search in searches if search.target == device.local_target() and search not in remote]
    if local and not compile_only:
        own = _time(request, local, keep, **how)
        logs = [own, *(log for log in logs if remote and log.gpu != own.gpu)]

    tuned: list[dict[str, Any]] = []
    unfinished = []
    for search in searches:
        found = [row for log in logs for row in _write_table(search, log, keep)]
        tuned += found
        unfinished += [search] * (not found and not compile_only)
    if request.json:
        emit_json({"candidates": binaries, "trials": trials, "winners": tuned})
    elif tuned:
        click.echo(_summary(tuned))
    if any(search not in local + remote for search in unfinished):
        raise click.ClickException(gpu_needed("tune", request))
    if unfinished:
        names = ", ".join(search.recipe.name for search in unfinished)
        raise click.ClickException(f"no table was written for {names}. The same command goes on where this stopped.")
    if outcome.failures:
        sys.exit(1)


def _time(
    request: Request, searches: Sequence[Search], keep: int, seconds: float, minutes: float | None, again: bool
) -> Log:
    from ..bench.run import facts
    from ..bench.timing import Method
    from ..tune.run import Tuner
    from ..verify.worker import Lost, Worker

    deadline = deadline_in(minutes)
    try:
        with Worker(measuring.machine_type()) as worker:
            log = Log(request.options.out, worker.run(facts)["gpu"], resume=not again)
            tuner = Tuner(worker, log, Method(seconds), lambda text: click.echo(text, err=True), deadline)
            for search in searches:
                tuner.run(search, keep)
                _write_table(search, log, keep)  # at once, in case this run is stopped
    except Lost as lost:
        raise click.ClickException(f"the GPU cannot be used: {lost}") from None
    return log


def _time_on_cluster(
    request: Request, searches: Sequence[Search], keep: int, seconds: float, minutes: float | None, again: bool
) -> tuple[list[Search], list[Log]]:
    """The searches for whose targets a cluster has workers, and the logs to make tables from afterwards."""
    logs, taken = Logs(request.options.out, resume=not again), []
    until = time.time() + deadline_in(minutes) - time.monotonic()
    for target in dict.fromkeys(search.target for search in searches if request.options.scheduler):
        own = [search for search in searches if search.target == target]
        try:
            with executor(scheduler=request.options.scheduler, resource=target.name) as pool:
                taken += own
                settings = Settings(measuring.machine_type(), keep, seconds, until)
                for search, log in time_searches(pool, own, settings, logs, lambda text: click.echo(text, err=True)):
                    _write_table(search, log, keep)  # at once, in case this run is stopped
        except NoWorkerError as error:
            print_notes([str(error)])
    return taken, list(logs.by_gpu.values())


def _write_table(search: Search, log: Log, keep: int) -> list[dict[str, Any]]:
    """Only a finished search may replace what the table holds. Gives a line for each shape."""
    winners = choose_winners(search, log, keep)
    if not winners or log.pending(search) or unchecked_winners(search, log, keep):
        return []
    backends = {built.plan.backend for built in search.kernels.values()}
    path = write_tuning(search.recipe, entries_of(winners, log.gpu), backends)
    return [
        {
            **winner.trial.built.summary(),
            "table": str(path),
            "size": [size.m, size.n, size.k, size.e],
            "splits": winner.trial.splits,
            "microseconds": winner.microseconds,
            "fastest": winner.fastest,
            "untuned": winner.untuned,
        }
        for size, winner in winners.items()
    ]


def _summary(tuned: Sequence[dict[str, Any]]) -> str:
    lines = [["Recipe", "M x N x K", "Winner", "Splits", "µs", "Fastest trial", "Best default"]]
    for row in tuned:
        times = [f"{row[key]:.1f}" if row[key] else "" for key in ("microseconds", "fastest", "untuned")]
        size = " x ".join(map(str, row["size"][:3]))
        lines.append([row["recipe"], size, f"{row['backend']} {row['plan']}", str(row["splits"]), *times])
    return "\n".join([markdown(lines), *dict.fromkeys(f"Wrote {row['table']}" for row in tuned)])
