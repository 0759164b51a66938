"""The destination of a copy: its validation, and the small files that every fleet keeps in its directory."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from fal_cloud.fleet import (
    CONFIG_FILE_NAME,
    DATABASE_FILE_NAME,
    Fleet,
    acquire_role_lock,
    is_fleet,
    open_blob_store,
    read_fleet_config,
)
from fal_cloud.store import Session, Store
from fal_cloud.store.blobs import FLEET_ID_FILE_NAME
from fal_cloud.store.queries.fleet import find_owner
from fal_core.config.files import patch_config_text, validate_config
from fal_core.config.schema import StorageConfig
from fal_core.errors import InputError
from fal_core.utils.files import acquire_lock, write_durably

LOCAL_FILE_PATTERNS = ("secrets/**/*", "robots/**/*", "picks/**/*", "simulation/robots/*.yaml")


class Destination:
    """A directory, database and bucket. No fleet data is written until all three pass validation."""

    def __init__(self, source: Fleet, directory: Path, urls: Mapping[str, str]) -> None:
        self.directory, self._source = directory, source
        self._is_existing_copy = self._check_directory()
        self.storage = self._resolve_storage(urls)
        self.files = open_blob_store(directory, self.storage, source.id)

    @contextlib.contextmanager
    def open_store(self) -> Iterator[Store]:
        """Yield the destination's store, while holding the locks that exclude other copies and a cloud."""
        with contextlib.ExitStack() as stack:
            if self.storage.database:
                store = self._open_validated_store(stack, self.storage.database)
            self.files.assign_owner(self._source.id)
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(acquire_lock(self.directory, "copy"))
            if not self._is_existing_copy:
                self._write_config(b"")
                write_durably(self.directory / FLEET_ID_FILE_NAME, self._source.id.encode())
            if not self.storage.database:
                (self.directory / DATABASE_FILE_NAME).touch(mode=0o600)
                store = self._open_validated_store(stack, self.directory / DATABASE_FILE_NAME)
            stack.enter_context(acquire_role_lock(self.directory, store, "cloud"))
            yield store

    def check_owner(self, session: Session, database_name: str) -> None:
        """Raise `InputError` unless the database is empty or holds this directory's unused copy."""
        if (owner := find_owner(session)) is None:
            return
        if owner.id != self._source.id:
            raise InputError(f"{database_name} holds another fleet; specify an empty database")
        if not self._is_existing_copy or database_name == self._source.store.database.name:
            raise InputError(
                f"{database_name} holds this fleet for another directory; specify an empty database"
            )
        if not owner.is_unused_copy:
            raise InputError(
                f"{self.directory} has been in use, and a copy would undo that; name a new directory"
            )

    def copy_local_files(self) -> None:
        """Copy the config, the TLS files inside the source directory, and `LOCAL_FILE_PATTERNS`."""
        root, server = self._source.directory, self._source.config.server
        tls_paths = filter(None, (server.tls_certificate, server.tls_key, server.tls_authority))
        paths = {path for path in tls_paths if not path.is_absolute() and ".." not in path.parts}
        paths.update(path.relative_to(root) for pattern in LOCAL_FILE_PATTERNS for path in root.glob(pattern))
        for path in paths:
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                self.write_file(path, (root / path).read_bytes())
        self._write_config((root / CONFIG_FILE_NAME).read_bytes())

    def write_file(self, relative_path: Path | str, data: bytes) -> None:
        """Write `data` and verify it, unless the file already has that content."""
        path = self.directory / relative_path
        if not path.exists() or path.read_bytes() != data:
            write_durably(path, data)
            if path.read_bytes() != data:
                raise InputError(f"{path} does not read back as it was written")

    def _write_config(self, text: bytes) -> None:
        self.write_file(CONFIG_FILE_NAME, patch_config_text(text, "storage", self.storage.model_dump()))

    def _open_validated_store(self, stack: contextlib.ExitStack, location: Path | str) -> Store:
        store = stack.enter_context(contextlib.closing(Store(location)))
        with store.read() as session:
            self.check_owner(session, store.database.name)
        return store

    def _check_directory(self) -> bool:
        """Validate the directory, and return whether it holds a complete or partial copy of this fleet."""
        directory, source, target = self.directory, self._source.directory.resolve(), self.directory.resolve()
        if source.is_relative_to(target) or target.is_relative_to(source):
            raise InputError(f"{directory} must not overlap the fleet directory, {source}")
        id_path = directory / FLEET_ID_FILE_NAME
        if id_path.is_file() and id_path.read_text() == self._source.id:
            return True
        if is_fleet(directory):
            raise InputError(
                f"{directory} holds a fleet that is not a copy of this one; name a new directory"
            )
        names = [path.name for path in directory.iterdir()] if directory.exists() else []
        if any(
            name not in (CONFIG_FILE_NAME, "lost+found") and not name.endswith((".lock", ".part"))
            for name in names
        ):
            raise InputError(f"{directory} is not empty; name a new directory")
        return False

    def _resolve_storage(self, urls: Mapping[str, str]) -> StorageConfig:
        path, configured = self.directory / CONFIG_FILE_NAME, StorageConfig()
        if path.exists():
            config = read_fleet_config(self.directory)
            if not self._is_existing_copy and config.model_fields_set - {"storage"}:
                raise InputError(f"{path} may have only `storage:`, since the rest comes from the fleet")
            configured = config.storage
        storage = validate_config(StorageConfig, configured.model_dump() | dict(urls), "the command line")
        if self._is_existing_copy and storage != configured:
            raise InputError(f"{path} names other storage; omit the URLs, or name a new directory")
        return storage
