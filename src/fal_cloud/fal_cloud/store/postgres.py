"""The PostgreSQL backend, with SQLite's guarantees: one writer at a time, and a snapshot for each reader."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine, event, func, select
from sqlalchemy.exc import DBAPIError, OperationalError

from fal_core.config.addresses import parse_database_address
from fal_core.utils.extras import import_optional

POOL_SIZE = 10
# TCP keepalives let either side detect a dead peer within 30 seconds, which releases the peer's locks.
CLIENT_OPTIONS = {
    "application_name": "fal",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
SESSION_SETTINGS = """
    SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 30000; SET extra_float_digits = 3; SET jit = off;
    SET default_transaction_isolation = 'repeatable read';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""


class PostgreSQL:
    """A connection pool for `url`. It has the same members as `SQLite`, which documents them."""

    def __init__(self, url: str, timeout_seconds: int) -> None:
        import_optional("psycopg", "postgres")
        address = parse_database_address(url)
        self.name = address.redacted_url
        options = CLIENT_OPTIONS | address.options
        self.engine = create_engine(
            URL.create(
                "postgresql+psycopg",
                address.user,
                address.password,
                address.host,
                address.port,
                address.path,
                options,
            ),
            pool_size=POOL_SIZE,
            max_overflow=-1,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", functools.partial(_configure_connection, timeout_seconds))
        event.listen(self.engine, "begin", _begin_transaction)
        self.writer = self.engine.execution_options(writes=True)
        self._lock_connections: dict[str, Connection] = {}

    def queue_writer(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()  # the server queues the waiters of a lock

    def insert_rows(self, connection: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
        import psycopg

        quote = connection.dialect.identifier_preparer.quote
        statement = f"COPY {quote(table.name)} ({', '.join(map(quote, table.columns.keys()))}) FROM STDIN"
        try:
            with connection.connection.cursor().copy(statement) as copy:
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            raise DBAPIError(statement, None, error) from None

    def set_sequences(self, connection: Connection, last_ids: Mapping[Table, int]) -> None:
        for table, last_id in last_ids.items():
            sequence = func.pg_get_serial_sequence(table.name, table.primary_key.columns[0].name)
            connection.execute(select(func.setval(sequence, last_id + 1, False)))

    def truncate_wal(self) -> None:
        pass  # the server's vacuum and log rotation remove deleted rows

    def try_lock(self, role: str) -> bool:
        """The lock lasts as long as its connection. Another call reacquires it after a server restart."""
        if role in self._lock_connections:
            with contextlib.suppress(OperationalError):
                return self._lock_connections[role].exec_driver_sql("SELECT true").scalar_one()
            self.release_lock(role)
        connection = self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        self._lock_connections[role], is_acquired = connection, False
        try:
            is_acquired = connection.exec_driver_sql(
                f"SELECT pg_try_advisory_lock({_format_lock_key(role)})"
            ).scalar_one()
        finally:
            if not is_acquired:
                self.release_lock(role)
        return is_acquired

    def release_lock(self, role: str) -> None:
        if (connection := self._lock_connections.pop(role, None)) is not None:
            with contextlib.closing(connection), contextlib.suppress(OperationalError):
                if not connection.invalidated:
                    connection.exec_driver_sql("SELECT pg_advisory_unlock_all()")


def _format_lock_key(role: str) -> str:
    return f"hashtext(current_schema()), hashtext('fal {role}')"


def _configure_connection(timeout_seconds: int, connection: Any, _: object) -> None:
    from psycopg.types.numeric import IntLoader

    connection.adapters.register_loader("numeric", IntLoader)  # only a sum of integers has this type
    connection.execute(f"SET lock_timeout = '{timeout_seconds}s'; {SESSION_SETTINGS}")
    connection.commit()


def _begin_transaction(connection: Connection) -> None:
    if connection.get_execution_options().get("writes"):
        # A repeatable-read snapshot would predate the wait for the lock, and miss the last writer's rows.
        connection.exec_driver_sql(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
            f" SELECT pg_advisory_xact_lock({_format_lock_key('writer')})"
        )
