"""Frames and models in an S3 bucket, under the same keys as in a fleet directory."""

import contextlib
import errno
import os
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from fal_cloud.store.blobs import FLEET_ID_FILE_NAME, is_intact
from fal_core.config.addresses import parse_bucket_address
from fal_core.errors import InputError
from fal_core.utils.extras import import_optional
from fal_core.utils.files import write_durably
from fal_core.utils.processes import IO_THREAD_COUNT, map_in_threads

MAX_CACHED_MODELS = 8
CLIENT_OPTIONS = {
    "connect_timeout": 5,
    "read_timeout": 30,
    "max_pool_connections": IO_THREAD_COUNT,
    "retries": {"mode": "standard", "total_max_attempts": 3},
}


class S3BlobStore:
    """A `BlobStore` at `url`. It connects on first use, so commands that need no blob do not wait for it."""

    def __init__(self, url: str, fleet_id: str, cache_directory: Path) -> None:
        self._address = parse_bucket_address(url)
        self._root = f"{self._address.host}/{self._address.path}".rstrip("/")
        self._fleet_id, self._cache_directory = fleet_id, cache_directory
        self._is_checked = False
        self._download_lock = threading.Lock()

    def assign_owner(self, fleet_id: str) -> None:
        if (owner := self._read_owner()) is None:
            with self._translate_errors(""):
                is_used = any(files for _, _, files in self._s3.walk(self._root))
            if is_used:
                raise InputError(
                    f"{self.format_location('')} is not empty; specify a prefix for this fleet alone"
                )
            self._put_object(FLEET_ID_FILE_NAME, fleet_id.encode())
        elif owner != fleet_id:
            raise InputError(f"{self.format_location('')} holds another fleet; specify another prefix")

    def check_owner(self) -> None:
        if self._read_owner() != self._fleet_id:
            problem = "does not hold this fleet's files; correct storage.files, or move them with `fal copy`"
            raise OSError(errno.EIO, f"{self.format_location('')} {problem}")
        self._is_checked = True

    def read(self, key: str) -> bytes:
        try:
            return self._get_object(key)
        except FileNotFoundError:
            self.check_owner()  # distinguishes a missing bucket from one missing frame
            raise

    def write(self, key: str, data: bytes) -> None:
        self._check_once()
        self._put_object(key, data)

    def remove(self, keys: Collection[str]) -> None:
        def remove_object(key: str) -> None:
            with self._translate_errors(key):
                self._s3.rm_file(f"{self._root}/{key}")

        self._check_once()
        list(map_in_threads(remove_object, keys))

    def list_sizes(self, kind: str) -> dict[str, int]:
        self._check_once()
        with self._translate_errors(kind):
            entries = self._s3.find(f"{self._root}/{kind}", detail=True)
        files = {path: metadata for path, metadata in entries.items() if metadata["type"] == "file"}
        return {path.removeprefix(f"{self._root}/"): metadata["size"] for path, metadata in files.items()}

    def get_local_path(self, key: str) -> Path:
        """Download into the cache under a lock, since all robots request a new model at the same time."""
        path = self._cache_directory / Path(key).name
        with self._download_lock:
            if not path.exists():
                if not is_intact(key, data := self.read(key)):
                    raise OSError(errno.EIO, f"{self.format_location(key)} is corrupt")
                write_durably(path, data)
                oldest_first = sorted(self._cache_directory.iterdir(), key=os.path.getctime)
                for evicted in oldest_first[:-MAX_CACHED_MODELS]:
                    evicted.unlink(missing_ok=True)
        return path

    @contextlib.contextmanager
    def prefetch_files(self, keys: Collection[str]) -> Iterator[Callable[[str], bytes]]:
        # The file is unlinked, so that a killed trainer leaves no copy of a frame that a deletion would miss.
        with tempfile.TemporaryFile(dir=self._cache_directory.parent) as file:
            spans = {}
            for key, data in zip(keys, map_in_threads(self.read, keys), strict=True):
                spans[key] = (len(data), file.tell())
                file.write(data)
            file.flush()
            yield lambda key: os.pread(file.fileno(), *spans[key])

    def format_location(self, key: str) -> str:
        return f"s3://{self._root}/{key}"

    @cached_property
    def _s3(self) -> Any:
        address = self._address
        s3 = import_optional("s3fs", "s3").S3FileSystem(
            key=address.user,
            secret=address.password,
            endpoint_url=address.options.get("endpoint"),
            client_kwargs={"region_name": address.options.get("region")},
            config_kwargs=CLIENT_OPTIONS,
            use_listings_cache=False,  # other processes write too
            max_concurrency=1,  # otherwise each read first requests the size
        )
        s3.retries = 2  # s3fs's retries, each of which wraps those of botocore
        return s3

    def _check_once(self) -> None:
        if not self._is_checked:
            self.check_owner()

    def _read_owner(self) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return self._get_object(FLEET_ID_FILE_NAME).decode(errors="replace")
        return None

    def _get_object(self, key: str) -> bytes:
        with self._translate_errors(key):
            return self._s3.cat_file(f"{self._root}/{key}")

    def _put_object(self, key: str, data: bytes) -> None:
        with self._translate_errors(key):
            self._s3.pipe_file(f"{self._root}/{key}", data)

    @contextlib.contextmanager
    def _translate_errors(self, key: str) -> Iterator[None]:
        """Convert the many error types of s3fs and botocore to an `OSError` that includes the location."""
        try:
            yield
        except InputError:
            raise
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, str(error), self.format_location(key)) from None
        except Exception as error:
            raise OSError(errno.EIO, f"{self.format_location(key)}: {error}") from None
