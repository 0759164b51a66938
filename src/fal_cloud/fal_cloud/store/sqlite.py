"""The SQLite backend: one file in the fleet directory."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine, event

CHECKPOINT_TIMEOUT_SECONDS = 0.2


class SQLite:
    """A connection pool for `path`. Transactions of `writer` take the write lock; those of `engine` read."""

    def __init__(self, path: Path, timeout_seconds: int) -> None:
        self.name, self._timeout_seconds = str(path), timeout_seconds
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": timeout_seconds},
            max_overflow=-1,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure_connection)
        event.listen(self.engine, "begin", _begin_transaction)
        self.writer = self.engine.execution_options(writes=True)
        self._writer_lock = threading.Lock()

    @contextlib.contextmanager
    def queue_writer(self) -> Iterator[None]:
        """Queue this process's writers. SQLite's busy handler polls, which can starve a writer under load."""
        # After a timeout the writer proceeds, so that SQLite raises its own error.
        is_acquired = self._writer_lock.acquire(timeout=self._timeout_seconds)
        try:
            yield
        finally:
            if is_acquired:
                self._writer_lock.release()

    def insert_rows(self, connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
        """Bulk-insert `rows`, which hold every column of `table` in order, with JSON as text."""
        connection.exec_driver_sql(str(table.insert().compile(connection)), list(map(tuple, rows)))

    def set_sequences(self, connection: Connection, last_ids: Mapping[Table, int]) -> None:
        """Make the generated ids of each table continue after its value in `last_ids`."""
        for table, last_id in last_ids.items():
            if table.dialect_options["sqlite"]["autoincrement"]:  # other tables continue from their maximum
                connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
                connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, last_id))

    def truncate_wal(self) -> None:
        """Wait for readers, such as a backup, in short attempts, since each attempt blocks all writers."""
        deadline = time.monotonic() + self._timeout_seconds
        with contextlib.closing(sqlite3.connect(self.name, timeout=CHECKPOINT_TIMEOUT_SECONDS)) as connection:
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    return
                time.sleep(CHECKPOINT_TIMEOUT_SECONDS)

    def try_lock(self, role: str) -> bool:
        """Try to lock `role` for all machines that share the database, and return whether it is held."""
        return True  # the file lock in the fleet directory suffices

    def release_lock(self, role: str) -> None:
        pass


def _configure_connection(connection: Any, _: object) -> None:
    connection.isolation_level = None  # the driver would issue BEGIN too late, and never for DDL
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
        "PRAGMA secure_delete = ON;"
    )


def _begin_transaction(connection: Connection) -> None:
    # A writer takes the lock immediately, so that its reads are still valid when it commits.
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN"
    )
