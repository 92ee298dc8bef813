"""A progress bar on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(title: str, total: int, shown: bool = True) -> Iterator[Callable[[], None]]:
    """Gives a function to call as each item ends. A log gets a plain line for each tenth of a long job."""
    if not shown:
        yield lambda: None
    elif sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
        with progress.Progress(title, *columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(title, total=total)
            yield lambda: bar.advance(task)
    else:
        done = 0

        def advance() -> None:
            nonlocal done
            done += 1
            if total >= 20 and done * 10 // total > (done - 1) * 10 // total:
                print(f"{title}: {done}/{total}", file=sys.stderr, flush=True)

        yield advance
