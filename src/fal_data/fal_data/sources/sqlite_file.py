"""Reads rosbag2's SQLite files, without writing to them or to their directory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apsw

from fal_data.sources.records import (
    TRUNCATED_MESSAGE,
    CorruptFileError,
    CorruptionCallback,
    Record,
    TopicFilter,
)

HEADER_BYTES = 100
# Without locks, reading the write-ahead log that a crash left requires no shared memory file.
LOCKLESS_VFS_NAME = "unix-none"
TRUNCATED_VFS_NAME = "fal-truncated"


class _WholePageFile(apsw.VFSFile):
    def xFileSize(self) -> int:
        """Exclude a partial last page, which SQLite would pad with zeros, producing black pixels."""
        page_size = _parse_page_size(self.xRead(HEADER_BYTES, 0))
        return super().xFileSize() // page_size * page_size


class _TruncatedFileVFS(apsw.VFS):
    """Used only for truncated files. Every page passes through Python, which is several times slower."""

    def xOpen(self, name: Any, flags: list[int]) -> apsw.VFSFile:
        file_class = _WholePageFile if flags[0] & apsw.SQLITE_OPEN_MAIN_DB else apsw.VFSFile
        return file_class(LOCKLESS_VFS_NAME, name, flags)


_VFS = _TruncatedFileVFS(TRUNCATED_VFS_NAME, LOCKLESS_VFS_NAME)  # stays registered while it is referenced


def read_sqlite(path: Path, needs_data: TopicFilter, on_corruption: CorruptionCallback) -> Iterator[Record]:
    """Yield the messages of `path` and its write-ahead log. An unreadable page raises CorruptFileError."""
    path = path.resolve()  # with a custom VFS, SQLite treats a symlink as an error
    wal_file = Path(f"{path}-wal")
    has_wal = wal_file.exists() and wal_file.stat().st_size > 0
    uri = path.as_uri() + ("" if has_wal else "?immutable=1")
    flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
    is_truncated = _is_truncated(path) and not has_wal
    if is_truncated:
        on_corruption(TRUNCATED_MESSAGE)
    vfs_name = TRUNCATED_VFS_NAME if is_truncated else LOCKLESS_VFS_NAME
    try:
        with contextlib.closing(apsw.Connection(uri, flags, vfs_name)) as db:
            # Without this, SQLite rejects a file that is shorter than its header declares.
            db.config(apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1)
            db.execute("PRAGMA locking_mode = EXCLUSIVE").fetchall()
            topics = {
                topic_id: (str(name), str(type_name))
                for topic_id, name, type_name in db.execute("SELECT id, name, type FROM topics")
            }
            for row_id, topic_id, time_ns in db.execute(
                "SELECT id, topic_id, timestamp FROM messages ORDER BY id"
            ):
                if (topic_and_type := topics.get(topic_id)) and isinstance(time_ns, int):
                    is_needed, data = needs_data(*topic_and_type), None
                    # In a truncated file, only reading a message verifies that it is complete.
                    if is_needed or is_truncated:
                        data = db.execute("SELECT data FROM messages WHERE id = ?", (row_id,)).get
                    yield Record(*topic_and_type, time_ns, data if is_needed else None)
    except (apsw.Error, UnicodeDecodeError) as error:
        raise CorruptFileError(str(error)) from None


def _is_truncated(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    page_count = int.from_bytes(header[28:32], "big")
    return path.stat().st_size < _parse_page_size(header) * page_count


def _parse_page_size(header: bytes) -> int:
    size = int.from_bytes(header[16:18], "big")
    return size if size > 1 else 1 << 16  # the header encodes 65536 as 1
