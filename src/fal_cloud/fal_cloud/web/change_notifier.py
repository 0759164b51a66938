"""Long polling for robots. One poll of the store serves all waiting robots, which wake only on a change."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool

from fal_cloud.models import registry
from fal_cloud.store import Store
from fal_cloud.store.queries import deletions as deletion_queries
from fal_cloud.store.queries import requests as request_queries
from fal_core.fleet import protocol

POLL_SECONDS = 0.2  # other processes write the store too


class _Snapshot(NamedTuple):
    release: int
    erasure: int
    requests: dict[str, int]  # the highest request id, by robot name


class ChangeNotifier:
    """Waits for a new release, upload request or erasure. Waits end early once `is_stopping` returns True."""

    def __init__(self, store: Store, is_stopping: Callable[[], bool]) -> None:
        self._store, self._is_stopping = store, is_stopping
        self._snapshot = _Snapshot(0, 0, {})
        self._poll_task: asyncio.Task[None] | None = None

    async def wait_for_change(
        self, robot_name: str, known: protocol.ChangeCounters
    ) -> protocol.ChangeCounters:
        """Return the robot's counters once they exceed `known`, or after `protocol.LONG_POLL_SECONDS`."""
        deadline = time.monotonic() + protocol.LONG_POLL_SECONDS
        while (latest := self._get_counters(robot_name, known)) == known and not self._is_stopping():
            if self._poll_task is None or self._poll_task.done():
                self._poll_task = asyncio.create_task(self._poll_until_change())
            done, _ = await asyncio.wait([self._poll_task], timeout=deadline - time.monotonic())
            if not done:
                break
            done.pop().result()
        return latest

    def _get_counters(self, robot_name: str, known: protocol.ChangeCounters) -> protocol.ChangeCounters:
        return protocol.ChangeCounters(
            release=max(self._snapshot.release, known.release),
            request=max(self._snapshot.requests.get(robot_name, 0), known.request),
            erasure=max(self._snapshot.erasure, known.erasure),
        )

    async def _poll_until_change(self) -> None:
        previous = self._snapshot
        while self._snapshot == previous and not self._is_stopping():
            await asyncio.sleep(POLL_SECONDS)
            self._snapshot = await run_in_threadpool(self._read_snapshot)

    def _read_snapshot(self) -> _Snapshot:
        with self._store.read() as session:
            return _Snapshot(
                registry.get_latest_release(session).counter,
                deletion_queries.get_latest_erasure_id(session),
                request_queries.get_latest_request_ids(session),
            )
