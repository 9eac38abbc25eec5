"""A progress bar on a terminal, and an occasional line in a log or a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

LOG_SECONDS = 15


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of fits finished."""
    if not shown:
        yield lambda fits: None
    elif sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            "fits,",
            progress.TimeElapsedColumn(),
            "gone,",
            progress.TimeRemainingColumn(),
            "left",
        )
        with progress.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
            task = bar.add_task(title, total=total)
            yield lambda fits: bar.advance(task, fits)
    else:
        yield _Log(title, total).advance


class _Log:
    """The speed is measured from the first fits to finish, which have paid for starting and compiling."""

    def __init__(self, title: str, total: int) -> None:
        self.title, self.total, self.done = title, total, 0
        self.first, self.began, self.told = 0, 0.0, 0.0

    def advance(self, fits: int) -> None:
        self.done += fits
        now = time.monotonic()
        if not self.first:
            self.first, self.began, self.told = fits, now, now
        elif now - self.told >= max(LOG_SECONDS, (now - self.began) / 20):
            left = round((now - self.began) * (self.total - self.done) / (self.done - self.first))
            tell(f"{self.title}: {self.done:,} of {self.total:,} fits, about {timedelta(seconds=left)} left")
            self.told = now
