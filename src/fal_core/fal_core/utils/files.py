"""Durable file writes, storable paths, and per-directory process locks."""

import os
import tempfile
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from fal_core.errors import InputError


def write_durably(path: Path, data: bytes, private: bool = True) -> None:
    """Atomically replace `path` with `data` and sync it to disk. The mode is 0600 if `private`, else 0644."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".part")
    try:
        with os.fdopen(descriptor, "wb") as file:
            if not private:
                os.fchmod(descriptor, 0o644)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        Path(temporary_path).replace(path)
    finally:
        Path(temporary_path).unlink(missing_ok=True)
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory_descriptor)
    finally:
        os.close(directory_descriptor)


def to_storable_path(path: Path) -> str:
    """Return `path` as text for a database, with bytes that are not valid UTF-8 backslash-escaped."""
    return os.fsencode(path).decode(errors="backslashreplace")


def get_lock_path(directory: Path, role: str) -> Path:
    """Return the path of the lock file for `role` in `directory`."""
    return directory / f"{role}.lock"


def acquire_lock(directory: Path, role: str) -> BaseFileLock:
    """Lock `directory` for `role`, until the returned lock is released or garbage collected.

    Raises InputError at once if the lock is already held.
    """
    lock = FileLock(get_lock_path(directory, role), thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"another {role} is already running in {directory}") from None
    return lock
