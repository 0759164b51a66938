"""A progress bar on stderr, or periodic log lines if stderr is not a terminal."""

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from fal_cloud.progress import TimeEstimator, format_progress

LOG_INTERVAL_SECONDS = 10.0


@contextlib.contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of the `total` steps."""
    steps = itertools.count(1)
    with show_variable_progress(description) as report_progress:
        report_progress(0, total)
        yield lambda: report_progress(next(steps), total)


@contextlib.contextmanager
def show_variable_progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the completed steps and the total, which may change."""
    console, estimator = Console(stderr=True), TimeEstimator()
    columns = (TextColumn(description, markup=False), BarColumn(), TextColumn("{task.description}"))
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task, logged_at = bar.add_task("", total=None), -LOG_INTERVAL_SECONDS

    def report_progress(step: int, steps: int) -> None:
        nonlocal logged_at
        text = format_progress(step, steps, estimator.estimate_remaining_seconds(step, steps))
        if not bar.disable:
            bar.update(task, description=text, completed=step, total=steps)
        elif step and time.monotonic() - logged_at > LOG_INTERVAL_SECONDS:
            logged_at = time.monotonic()
            print(f"{description}: {text}", file=sys.stderr)

    with contextlib.nullcontext() if bar.disable else bar:
        yield report_progress
