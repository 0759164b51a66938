"""The fleet's database. This package holds all SQL; other modules call the functions in `queries`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect
from sqlalchemy.exc import DatabaseError, DBAPIError, OperationalError
from sqlalchemy.orm import Session

from fal_cloud.store.postgres import PostgreSQL
from fal_cloud.store.queries.fleet import find_owner, mark_copy_used
from fal_cloud.store.queries.models import get_latest_release
from fal_cloud.store.schema import FleetRow
from fal_cloud.store.sqlite import SQLite
from fal_core.errors import InputError

__all__ = ["Session", "Store", "StoreError", "translate_errors"]

MIGRATIONS_DIRECTORY = Path(__file__).parent / "migrations"
BUSY_TIMEOUT_SECONDS = 60


class StoreError(OSError):
    """The database is unreachable, locked past the timeout, or out of disk space. A retry may succeed."""


class Store:
    """A database at `location`: a SQLite file or a PostgreSQL URL. Opening it applies pending migrations."""

    def __init__(self, location: Path | str) -> None:
        self.database = (
            SQLite(location, BUSY_TIMEOUT_SECONDS)
            if isinstance(location, Path)
            else PostgreSQL(location, BUSY_TIMEOUT_SECONDS)
        )
        self.engine = self.database.engine
        self._is_marked_used = False
        try:
            self._migrate_schema()
        except DBAPIError as error:
            cause = _describe_error(error)
            raise InputError(f"cannot open the database {self.database.name}: {cause}") from None

    @contextlib.contextmanager
    def read(self) -> Iterator[Session]:
        """Yield a session whose queries all see one snapshot."""
        with translate_errors(OperationalError), Session(self.engine) as session:
            yield session

    @contextlib.contextmanager
    def write(self, mark_used: bool = True) -> Iterator[Session]:
        """Yield a transaction that is durable when the block ends. Writers of all processes are serialized.

        A write protects a copy from being overwritten by `fal copy`, unless `mark_used` is False.
        """
        session = Session(self.database.writer, expire_on_commit=False)
        with translate_errors(OperationalError), self.database.queue_writer(), session, session.begin():
            if mark_used and not self._is_marked_used:
                mark_copy_used(session)
            yield session
        if mark_used:
            self._is_marked_used = True

    def find_owner(self) -> FleetRow | None:
        """Return the fleet that owns the database, or None if the database holds no complete fleet."""
        with self.read() as session:
            return find_owner(session)

    def is_readable(self) -> bool:
        """Return False if a query fails because the database is corrupt. An outage raises `StoreError`."""
        try:
            with self.read() as session:
                get_latest_release(session)
        except DatabaseError:
            return False
        return True

    def truncate_wal(self) -> None:
        """Truncate SQLite's write-ahead log, which until then still holds deleted rows."""
        self.database.truncate_wal()

    def close(self) -> None:
        """Close the pooled connections. The store reconnects if it is used again."""
        self.engine.dispose()

    def _migrate_schema(self) -> None:
        config, name = Config(), self.database.name
        config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
        revisions = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with self.engine.connect() as connection:
            current = MigrationContext.configure(connection).get_current_revision()
            if current is None and inspect(connection).get_table_names():
                raise InputError(f"{name} has another program's tables; specify an empty database")
        if current is not None and current not in revisions:
            raise InputError(f"{name} has schema {current}, from a newer fal or another program; upgrade fal")
        if current != revisions[0]:
            with self.database.writer.begin() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")


@contextlib.contextmanager
def translate_errors(error_type: type[DBAPIError] = DBAPIError) -> Iterator[None]:
    """Raise `StoreError` in place of `error_type`, which by default is any error of the database driver."""
    try:
        yield
    except error_type as error:
        raise StoreError(f"the database failed: {_describe_error(error)}") from None


def _describe_error(error: DBAPIError) -> str:
    """Return the first line of the driver's message, which omits the statement."""
    return str(error.orig).partition("\n")[0]
