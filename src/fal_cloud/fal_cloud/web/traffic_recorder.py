"""Robot traffic is counted in memory and written in batches, since each commit waits for the disk."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator

from fal_cloud.coordination import robots
from fal_cloud.store import Session, Store

FLUSH_INTERVAL_SECONDS = 1.0


class TrafficRecorder:
    """Buffers the uplink byte counts of robots. It is thread-safe."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._pending = Counter[robots.TrafficKey]()

    def record_request(self, key: robots.TrafficKey, byte_count: int) -> None:
        """Add a request of `byte_count` bytes to the buffered count of `key`."""
        with self._lock:
            self._pending[key] += byte_count

    def flush(self) -> None:
        """Write the buffered counts to the store, if there are any."""
        if self._pending:
            with self.begin_transaction():
                pass

    @contextlib.contextmanager
    def begin_transaction(self) -> Iterator[Session]:
        """Yield a write session that also stores the buffered counts. On failure they are buffered again."""
        byte_counts = Counter[robots.TrafficKey]()
        try:
            with self._store.write() as session:
                with self._lock:
                    byte_counts, self._pending = self._pending, byte_counts
                robots.record_traffic(session, byte_counts)
                yield session
        except Exception:
            with self._lock:
                self._pending.update(byte_counts)
            raise
