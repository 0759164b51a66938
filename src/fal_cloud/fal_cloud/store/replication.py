"""Replaces the rows of one database with a snapshot of another. Each may be SQLite or PostgreSQL."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import JSON, Connection, Row, String, Table, cast, delete, func, insert, select
from sqlalchemy.orm import Session

from fal_cloud.store import Store
from fal_cloud.store.queries.deletions import get_deleted_ids
from fal_cloud.store.schema import Base, DeletedRow, FleetRow, FrameRow, LabelRow, ModelRow, ReleaseRow
from fal_core.errors import InputError

TABLES = [table for table in Base.metadata.sorted_tables if table is not FleetRow.__table__]
BATCH_SIZE = 2000
EPOCH = 1_700_000_000  # in Unix seconds; the seconds since then fit in 31 bits until 2091


def has_extra_rows(target: Session, source: Session) -> bool:
    """Return whether `target` has a frame, label, deletion or model that `source` lacks."""
    deleted_ids = get_deleted_ids(source)
    for query in (
        select(FrameRow.id),
        select(DeletedRow.id),
        select(LabelRow.frame, LabelRow.created_at),
        select(ModelRow.id, ModelRow.created_at),  # calibration changes a model's digest
    ):
        target_rows = {tuple(row) for row in target.execute(query).all() if row[0] not in deleted_ids}
        if target_rows and target_rows.difference(map(tuple, source.execute(query).all())):
            return True
    return False


def mark_unused_copy(target: Session, fleet_id: str, has_bucket: bool) -> None:
    """Record that `target` is a copy of the fleet `fleet_id`, which a later copy may overwrite."""
    connection = target.connection()
    connection.execute(delete(FleetRow))
    connection.execute(insert(FleetRow), {"id": fleet_id, "has_bucket": has_bucket, "is_unused_copy": True})


def replace_all(source: Session, store: Store, target: Session) -> int:
    """Copy and verify all `TABLES` in `target`, a write transaction of `store`. Return the row count."""
    reader, writer = source.connection(), target.connection()
    for table in reversed(TABLES):
        writer.execute(delete(table))
    row_count = 0
    for table in TABLES:
        checksums = []
        for batch in _iter_batches(reader, table):
            store.database.insert_rows(writer, table, batch)
            checksums.append(_compute_checksum(batch))
            row_count += len(batch)
        if checksums != list(map(_compute_checksum, _iter_batches(writer, table))):
            raise InputError(f"{store.database.name} did not keep the table {table.name} as it was written")
    _advance_counters(store, writer)
    return row_count


def _iter_batches(connection: Connection, table: Table) -> Iterator[Sequence[Row[Any]]]:
    columns = [cast(column, String) if isinstance(column.type, JSON) else column for column in table.columns]
    query = select(*columns).order_by(*table.primary_key).execution_options(yield_per=BATCH_SIZE)
    return connection.execute(query).partitions(BATCH_SIZE)


def _compute_checksum(batch: Sequence[Row[Any]]) -> int:
    return hash(tuple(map(tuple, batch)))  # equal values have equal hashes, whichever driver read them


def _advance_counters(store: Store, target: Connection) -> None:
    """Continue the ids of releases, requests and erasures from the clock, and repeat the latest release.

    Robots accept only increasing ids, and may have seen higher ones than a backup holds.
    """
    clock_id, last_ids = int(time.time()) - EPOCH, {}
    release = target.execute(select(ReleaseRow).order_by(ReleaseRow.counter.desc()).limit(1)).one()._asdict()
    target.execute(insert(ReleaseRow), release | {"counter": max(release["counter"] + 1, clock_id)})
    for table in TABLES:
        if (column := table.autoincrement_column) is not None:
            is_monotonic = table.dialect_options["sqlite"]["autoincrement"]
            last_ids[table] = max(
                target.scalar(select(func.max(column))) or 0, clock_id if is_monotonic else 0
            )
    store.database.set_sequences(target, last_ids)
