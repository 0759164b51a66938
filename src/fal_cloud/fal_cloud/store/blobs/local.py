"""Frames and models in the fleet directory."""

import contextlib
import os
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from pathlib import Path

from fal_core.utils.files import write_durably


class LocalBlobStore:
    """A `BlobStore` of files under `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def assign_owner(self, fleet_id: str) -> None:
        pass

    def check_owner(self) -> None:
        pass

    def read(self, key: str) -> bytes:
        return (self._root / key).read_bytes()

    def write(self, key: str, data: bytes) -> None:
        write_durably(self._root / key, data)

    def remove(self, keys: Collection[str]) -> None:
        for key in keys:
            (self._root / key).unlink(missing_ok=True)

    def list_sizes(self, kind: str) -> dict[str, int]:
        sizes = {}
        for directory, _, file_names in os.walk(self._root / kind):
            prefix = Path(directory).relative_to(self._root)
            for file_name in file_names:
                with contextlib.suppress(FileNotFoundError):
                    sizes[f"{prefix}/{file_name}"] = Path(directory, file_name).stat().st_size
        return sizes

    def get_local_path(self, key: str) -> Path:
        return self._root / key

    def prefetch_files(self, keys: Collection[str]) -> AbstractContextManager[Callable[[str], bytes]]:
        return contextlib.nullcontext(self.read)

    def format_location(self, key: str) -> str:
        return str(self._root / key)
