"""The cache's SQLite file. A corrupt file is renamed, and its readable rows are copied to a new one."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import apsw
from pydantic import TypeAdapter

from fal_core.errors import InputError
from fal_core.fleet import protocol
from fal_core.fleet.stream import CacheEntry, FrameScore
from fal_core.images.frames import THUMBNAIL_SIZE, compute_frame_id

FORMAT_VERSION = 1
SCHEMA = f"""
BEGIN;
CREATE TABLE entries (
    id TEXT PRIMARY KEY, model INTEGER, embedder TEXT, vectors BLOB, uncertainty REAL, favored INTEGER,
    thumbnail BLOB, size INTEGER, weight INTEGER, sample_key REAL, pinned INTEGER, captured INTEGER);
CREATE TABLE pixels (id TEXT PRIMARY KEY, camera TEXT, stamp_ns INTEGER, jpeg BLOB);
CREATE TABLE totals (frames_seen INTEGER);
INSERT INTO totals VALUES (0);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
BUSY_TIMEOUT_MS = 5000
READ_ERRORS = (apsw.Error, ValueError, TypeError, OverflowError)  # a corrupt row can raise any of these
# These do not indicate corruption, so rebuilding the file would not fix them.
UNRECOVERABLE_ERRORS = (
    apsw.BusyError,
    apsw.CantOpenError,
    apsw.ConnectionClosedError,
    apsw.FullError,
    apsw.IOError,
    apsw.LockedError,
    apsw.NoMemError,
    apsw.ReadOnlyError,
    InputError,
)

ResultT = TypeVar("ResultT")

log = logging.getLogger(__name__)
_ENTRY_ADAPTER = TypeAdapter(CacheEntry)
_SKETCH_ROW_ADAPTER = TypeAdapter(protocol.SketchRow)
_COUNT_ADAPTER = TypeAdapter[int](protocol.Count)


@dataclass(frozen=True)
class EncodedFrame:
    """A frame's JPEG, with its camera and its header stamp in nanoseconds."""

    camera: str
    stamp_ns: int
    jpeg: bytes


class CacheFile:
    """Opens or creates the cache at `path`. The caller serializes access."""

    def __init__(self, path: Path) -> None:
        self.entries: dict[str, CacheEntry] = {}  # those that are stored in the file
        self.frames_seen = 0
        self._path = path
        try:
            self._db = _connect_database(path)
            self._run_with_recovery(self._load_entries)
        except apsw.Error as error:
            raise InputError(f"cannot open the cache {path}: {error}") from None

    def read_frame(self, frame_id: str) -> EncodedFrame | None:
        """Return a frame's JPEG, or None if it is missing or corrupt."""
        return self._run_with_recovery(lambda: self._select_frame(frame_id))

    def write(
        self,
        entries: Mapping[str, CacheEntry | None],
        new_frames: Mapping[str, EncodedFrame],
        frames_seen: int,
    ) -> None:
        """Write changes, keyed by frame id, in one transaction. A frame whose entry is None is deleted."""
        # An entry whose JPEG was lost to corruption is not written again.
        entries = {key: entry for key, entry in entries.items() if key in self.entries or key in new_frames}
        self._run_with_recovery(
            lambda: _write_rows(self._db, entries, new_frames, frames_seen), (apsw.Error,)
        )
        self.frames_seen = frames_seen
        for frame_id, entry in entries.items():
            if entry:
                self.entries[frame_id] = entry
            else:
                self.entries.pop(frame_id, None)

    def flush(self) -> None:
        """Make all committed writes durable."""
        self._db.execute("PRAGMA wal_checkpoint(FULL)").fetchall()

    def purge_deleted_data(self) -> None:
        """Truncate the write-ahead log and delete any corrupt file, since both may hold deleted frames."""
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        for path in _list_database_files(self._path.with_suffix(".damaged")):
            path.unlink(missing_ok=True)

    def close(self) -> None:
        self._db.close()

    def _run_with_recovery(
        self, operation: Callable[[], ResultT], corruption_errors: tuple[type[Exception], ...] = READ_ERRORS
    ) -> ResultT:
        """Run `operation`. If it raises one of `corruption_errors`, rebuild the file and retry once."""
        try:
            return operation()
        except UNRECOVERABLE_ERRORS:
            raise
        except corruption_errors as error:
            log.error("The cache is corrupt (%.100r). Its readable frames will be kept.", error)
        self._rebuild_file()
        return operation()

    def _load_entries(self) -> None:
        _prepare_database(self._db, self._path)
        self.frames_seen = _COUNT_ADAPTER.validate_python(
            _select_value(self._db, "SELECT frames_seen FROM totals")
        )
        # Writing to a corrupt file can lose new frames without an error.
        if (result := _select_value(self._db, "PRAGMA integrity_check(1)")) != "ok":
            raise ValueError(result)
        self.entries |= {row[0]: _parse_entry_row(row) for row in self._db.execute("SELECT * FROM entries")}

    def _select_frame(self, frame_id: str) -> EncodedFrame | None:
        row = self._db.execute("SELECT * FROM pixels WHERE id = ?", [frame_id]).fetchone()
        if row is None and frame_id in self.entries:
            raise ValueError(f"frame {frame_id} is missing from the index")
        return _parse_frame_row(row) if row else None

    def _rebuild_file(self) -> None:
        draft_path, corrupt_path = self._path.with_suffix(".draft"), self._path.with_suffix(".damaged")
        for path in _list_database_files(draft_path):
            path.unlink(missing_ok=True)
        candidates, recovered = dict(self.entries), {}
        for row in _iter_readable_rows(self._db, "entries"):
            with contextlib.suppress(*READ_ERRORS):
                candidates.setdefault(row[0], _parse_entry_row(row))
        with contextlib.closing(_connect_database(draft_path)) as draft_db:
            _prepare_database(draft_db, draft_path)
            for row in _iter_readable_rows(self._db, "pixels"):
                if (frame_id := row[0]) in candidates and (encoded := _parse_frame_row(row)):
                    entry = recovered[frame_id] = candidates.pop(frame_id)
                    _write_rows(draft_db, {frame_id: entry}, {frame_id: encoded}, self.frames_seen)
        self.entries = recovered
        self._db.close()
        paths, destinations = _list_database_files(self._path), _list_database_files(corrupt_path)
        for path, destination in zip(paths, destinations, strict=True):
            destination.unlink(missing_ok=True)
            with contextlib.suppress(FileNotFoundError):
                path.replace(destination)
        self._db = _connect_database(draft_path.replace(self._path))
        _prepare_database(self._db, self._path)


def _list_database_files(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in ("", "-wal", "-shm")]


def _connect_database(path: Path) -> apsw.Connection:
    # As a URI, since apsw rejects a plain path that is not UTF-8.
    flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE | apsw.SQLITE_OPEN_URI
    db = apsw.Connection(path.absolute().as_uri(), flags)
    db.set_busy_timeout(BUSY_TIMEOUT_MS)
    return db


def _prepare_database(db: apsw.Connection, path: Path) -> None:
    """Set the pragmas, check the format version, and create the schema in a new file."""
    db.execute(
        "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
        "PRAGMA journal_size_limit = 4194304; PRAGMA secure_delete = FAST;"
    ).fetchall()  # apsw pauses at each statement that returns a row
    version = _select_value(db, "PRAGMA user_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"the cache {path} has format {version} and this fal reads {FORMAT_VERSION}; upgrade fal"
        )
    if version == 0:
        db.execute(SCHEMA)


def _select_value(db: apsw.Connection, query: str) -> Any:
    """Return the value in the first row of a one-column `query`, or raise ValueError if there is none."""
    if (row := db.execute(query).fetchone()) is None:
        raise ValueError(f"{query!r} returned no row")
    (value,) = row
    return value


def _parse_entry_row(row: tuple[Any, ...]) -> CacheEntry:
    """Validate the row too, since one invalid entry would make the cloud reject every report."""
    values = (row[0], dict(zip(FrameScore.__annotations__, row[1:6], strict=True)), *row[6:])
    entry = _ENTRY_ADAPTER.validate_python(dict(zip(CacheEntry.__annotations__, values, strict=True)))
    _SKETCH_ROW_ADAPTER.validate_python(protocol.to_sketch_row(entry.to_sketch_entry()))
    if len(entry.thumbnail) != (expected := 3 * THUMBNAIL_SIZE[0] * THUMBNAIL_SIZE[1]):
        raise ValueError(f"a thumbnail has {len(entry.thumbnail)} bytes, not {expected}")
    return entry


def _parse_frame_row(row: tuple[Any, ...]) -> EncodedFrame | None:
    is_intact = list(map(type, row)) == [str, str, int, bytes] and compute_frame_id(row[3]) == row[0]
    return EncodedFrame(*row[1:]) if is_intact else None


def _iter_readable_rows(db: apsw.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """Scan `table` without an index, from each end up to the corruption. A row may be yielded twice."""
    for direction in ("ASC", "DESC"):
        with contextlib.suppress(*READ_ERRORS):
            yield from db.execute(f"SELECT * FROM {table} ORDER BY rowid {direction}")


def _write_rows(
    db: apsw.Connection,
    entries: Mapping[str, CacheEntry | None],
    new_frames: Mapping[str, EncodedFrame],
    frames_seen: int,
) -> None:
    # `with db` would roll back to a savepoint, which hides the error if SQLite has rolled back already.
    db.execute("BEGIN")
    try:
        for frame_id, entry in entries.items():
            if entry is None:
                db.execute("DELETE FROM entries WHERE id = ?", [frame_id])
                db.execute("DELETE FROM pixels WHERE id = ?", [frame_id])
            else:
                _, score, *other_fields = vars(entry).values()
                row = (frame_id, *vars(score).values(), *other_fields)
                db.execute(f"INSERT OR REPLACE INTO entries VALUES ({', '.join('?' * len(row))})", row)
        for frame_id, encoded in new_frames.items():
            row = (frame_id, *vars(encoded).values())
            db.execute("INSERT OR REPLACE INTO pixels VALUES (?, ?, ?, ?)", row)
        db.execute("UPDATE totals SET frames_seen = ?", [frames_seen])
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")
