"""Copies frames and models, checking each against the hash in its key at the source and at the target."""

import contextlib
from collections.abc import Collection, Mapping

from fal_cloud.progress import ProgressFactory
from fal_cloud.store.blobs import FRAMES, MODELS, BlobStore, get_frame_key, is_intact
from fal_core.errors import InputError
from fal_core.utils.processes import map_in_threads


class BlobCopier:
    """Copies the blobs that `target` lacks.

    `verified_sizes` holds the size in bytes, by key, of the blobs that an earlier copy verified. They are
    trusted while their size at the target is unchanged.
    """

    def __init__(
        self,
        source: BlobStore,
        target: BlobStore,
        verified_sizes: Mapping[str, int],
        progress: ProgressFactory,
    ) -> None:
        self._source, self._target, self._progress = source, target, progress
        self._target_sizes = target.list_sizes(FRAMES) | target.list_sizes(MODELS)
        self._intact_keys = {
            key for key, size in verified_sizes.items() if self._target_sizes.get(key) == size
        }
        self.copied_count = self.copied_bytes = 0

    def copy_blobs(self, keys: Collection[str]) -> list[str]:
        """Copy `keys`, and return those that are missing or corrupt on both sides."""
        if not (pending_keys := [key for key in keys if key not in self._intact_keys]):
            return []
        with self._progress("Files", len(pending_keys)) as advance:
            for key, size in zip(pending_keys, map_in_threads(self._copy_blob, pending_keys), strict=True):
                if size is not None:
                    self._intact_keys.add(key)
                    self.copied_count += bool(size)
                    self.copied_bytes += size
                advance()
        return [key for key in pending_keys if key not in self._intact_keys]

    def remove_obsolete_blobs(self, deleted_frame_ids: Collection[str]) -> None:
        """Remove deleted frames from the target, and the partial files that a killed copy left."""
        target_keys = self._intact_keys.union(self._target_sizes)
        partial_keys = {key for key in target_keys if key.endswith(".part")}
        self._target.remove(partial_keys | target_keys.intersection(map(get_frame_key, deleted_frame_ids)))

    def _copy_blob(self, key: str) -> int | None:
        """Return the number of bytes copied, or None if neither side has the blob intact."""
        if key in self._target_sizes and _read_if_intact(self._target, key):
            return 0
        if (data := _read_if_intact(self._source, key)) is None:
            return None
        self._target.write(key, data)
        if self._target.read(key) != data:
            self._target.remove([key])
            raise InputError(f"{self._target.format_location(key)} does not read back as it was written")
        return len(data)


def _read_if_intact(files: BlobStore, key: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError):
        if is_intact(key, data := files.read(key)):
            return data
    return None
