"""Limits on a robot's outgoing traffic: a daily quota and a rate."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from fal_core.utils.files import write_durably

SECONDS_PER_DAY = 86_400
FRAME_QUOTA_FRACTION = 0.9  # the rest of the daily quota is reserved for syncing and model requests
CHUNKS_PER_SECOND = 10


class QuotaExceededError(Exception):
    """A request would exceed the daily quota."""


class Uplink:
    """Enforces both limits; None disables one. The day's usage is persisted in `usage_path`."""

    def __init__(
        self,
        daily_megabytes: float | None = None,
        kilobytes_per_second: float | None = None,
        usage_path: Path | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._daily_bytes = daily_megabytes and daily_megabytes * 1e6
        self._bytes_per_second = kilobytes_per_second and kilobytes_per_second * 1e3
        self._usage_path, self._clock = usage_path, clock
        self._lock = threading.Lock()
        self._next_send_at = 0.0
        self._day = self._used_bytes = 0
        if usage_path and usage_path.exists():
            self._day, self._used_bytes = json.loads(usage_path.read_text())
        self._held_on_day: int | None = None

    def is_holding_frames(self) -> bool:
        """Return whether the quota has rejected a request on the current UTC day."""
        return self._held_on_day == self._clock() // SECONDS_PER_DAY

    def reserve_bytes(self, byte_count: int, is_frame: bool) -> None:
        """Count bytes before they are sent, so that a crash cannot lose them from the count.

        Raise `QuotaExceededError` if they exceed the quota, of which frames may use `FRAME_QUOTA_FRACTION`.
        """
        if self._daily_bytes is None:
            return
        with self._lock:
            if (today := int(self._clock() // SECONDS_PER_DAY)) != self._day:
                self._day, self._used_bytes = today, 0
            if self._used_bytes + byte_count > self._daily_bytes * (FRAME_QUOTA_FRACTION if is_frame else 1):
                self._held_on_day = today
                raise QuotaExceededError("robot.daily_megabytes is used up until midnight UTC")
            self._add_usage(byte_count)

    def release_bytes(self, byte_count: int) -> None:
        """Return bytes that were never sent to the quota, so that an outage does not exhaust it."""
        if self._daily_bytes is not None:
            with self._lock:
                self._add_usage(-min(byte_count, self._used_bytes))

    def iter_throttled_chunks(self, data: bytes) -> Iterator[bytes]:
        """Yield `data` in chunks, sleeping to stay within the rate that all threads share."""
        if self._bytes_per_second is None:
            yield data
            return
        chunk_size = int(self._bytes_per_second / CHUNKS_PER_SECOND)
        for start in range(0, len(data), chunk_size):
            chunk = data[start : start + chunk_size]
            with self._lock:
                self._next_send_at = due_at = (
                    max(self._next_send_at, time.monotonic()) + len(chunk) / self._bytes_per_second
                )
            time.sleep(max(0.0, due_at - time.monotonic()))
            yield chunk

    def _add_usage(self, byte_count: int) -> None:
        self._used_bytes += byte_count
        if self._usage_path:
            write_durably(self._usage_path, json.dumps([self._day, self._used_bytes]).encode())
