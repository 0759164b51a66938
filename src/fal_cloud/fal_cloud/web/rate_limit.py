"""A per-sender rate limit, so that one faulty robot cannot starve the others."""

import threading
import time
from collections.abc import Callable


class RateLimiter:
    """The generic cell rate algorithm: `per_second` requests on average, in bursts of up to `burst`."""

    def __init__(self, per_second: float, burst: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._interval_seconds, self._burst_seconds = 1 / per_second, burst / per_second
        self._clock = clock
        self._arrival_times: dict[str, float] = {}
        self._lock = threading.Lock()

    def try_acquire(self, sender: str) -> bool:
        """Count one request of `sender` and return True, or return False if it would exceed the limit."""
        with self._lock:
            now = self._clock()
            arrival_time = max(self._arrival_times.get(sender, now), now) + self._interval_seconds
            if arrival_time - now > self._burst_seconds:
                return False
            self._arrival_times[sender] = arrival_time
            return True
