"""Content-addressed storage for frames and models, in the fleet directory or in an S3 bucket."""

import hashlib
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol

FRAMES, MODELS = "frames", "models"
FLEET_ID_FILE_NAME = "fleet.id"
DIGEST_LENGTH = 24  # hexadecimal digits of SHA-256, as in a frame id


class BlobStore(Protocol):
    """Blobs by key, which is a relative POSIX path. Methods are thread-safe, and raise `OSError`."""

    def assign_owner(self, fleet_id: str) -> None:
        """Assign the location to the fleet `fleet_id`. Raises `InputError` if it is in other use."""

    def check_owner(self) -> None:
        """Raise `OSError` if the location is not assigned to this fleet."""

    def read(self, key: str) -> bytes:
        """Return a blob, or raise `FileNotFoundError`."""

    def write(self, key: str, data: bytes) -> None:
        """Write a blob atomically and durably."""

    def remove(self, keys: Collection[str]) -> None:
        """Delete blobs. A key that does not exist is ignored."""

    def list_sizes(self, kind: str) -> dict[str, int]:
        """Return the size in bytes, by key, of each blob of `kind`: `FRAMES` or `MODELS`."""

    def get_local_path(self, key: str) -> Path:
        """Return a local file with the blob's content."""

    def prefetch_files(self, keys: Collection[str]) -> AbstractContextManager[Callable[[str], bytes]]:
        """Yield a `read` function for `keys` that is fast enough to call at every training step."""

    def format_location(self, key: str) -> str:
        """Return the blob's path or URL, without credentials, for messages."""


@dataclass(frozen=True)
class StoredFile:
    """A reference to one blob, with the `read_bytes` method of a `Path`."""

    files: BlobStore
    name: str  # the blob's key

    def read_bytes(self) -> bytes:
        return self.files.read(self.name)

    def __str__(self) -> str:
        return self.files.format_location(self.name)


def get_frame_key(frame_id: str) -> str:
    """Return the blob key of a frame's JPEG."""
    return f"{FRAMES}/{frame_id[:2]}/{frame_id}.jpg"


def get_model_key(digest: str) -> str:
    """Return the blob key of the model file whose hexadecimal SHA-256 is `digest`."""
    return f"{MODELS}/{digest[:DIGEST_LENGTH]}.safetensors"


def is_intact(key: str, data: bytes) -> bool:
    """Return whether `data` has the hash that `key` contains."""
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH] == PurePosixPath(key).stem
