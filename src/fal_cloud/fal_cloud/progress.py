"""Progress reporting for long operations."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

MIN_SAMPLE_SECONDS = 2.0

# Takes a description and a step count. The context manager yields a function to call after each step.
ProgressFactory = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


def discard_progress(description: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    """A `ProgressFactory` that reports nothing."""
    return nullcontext(lambda: None)


class TimeEstimator:
    """Extrapolates the mean step duration since its first call. `clock` returns seconds."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._start: tuple[float, int] | None = None  # the time and step from which the mean is taken
        self._previous_step = 0

    def estimate_remaining_seconds(self, step: int, steps: int) -> float | None:
        """Return the time from `step` to `steps`, or None during the first `MIN_SAMPLE_SECONDS`.

        The first `step` may have any value, and `steps` may change. A decrease of `step` is a restart.
        """
        now = self._clock()
        if self._start is None or step < self._previous_step:
            self._start = (now, step)
        self._previous_step = step
        start_time, start_step = self._start
        if step == start_step or now - start_time < MIN_SAMPLE_SECONDS:
            return None
        return max(0, steps - step) * (now - start_time) / (step - start_step)


def format_progress(step: int, steps: int, remaining_seconds: float | None) -> str:
    """Return a text such as "120 of 3000, about 14 min left"."""
    if not remaining_seconds:
        return f"{step} of {steps}"
    hours, minutes = divmod(round(remaining_seconds / 60), 60)
    duration = f"{hours} h {minutes} min" if hours else f"{minutes} min"
    if remaining_seconds < 60:
        duration = f"{max(1, round(remaining_seconds))} s"
    return f"{step} of {steps}, about {duration} left"
