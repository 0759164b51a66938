"""Copies a fleet to another directory, database and bucket, to move it, back it up or restore it.

Blobs are copied first and rows last, in one transaction, so an earlier copy stays valid until it is replaced.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fal_cloud.backup.contents import BlobCopier
from fal_cloud.backup.destination import Destination
from fal_cloud.fleet import Fleet
from fal_cloud.frames import deletion
from fal_cloud.labeling.label_studio import sync_state
from fal_cloud.progress import ProgressFactory, discard_progress
from fal_cloud.store import Session, Store, StoreError, replication, translate_errors
from fal_cloud.store.queries.deletions import get_deleted_ids
from fal_cloud.store.queries.fleet import list_blob_sizes
from fal_core.errors import InputError


@dataclass(frozen=True)
class CopyResult:
    """The counts that `fal copy --json` prints."""

    rows: int
    files: int  # all frames and models in the copy
    new_files: int
    new_bytes: int


def copy_fleet(
    source: Fleet,
    destination_directory: Path,
    urls: Mapping[str, str],
    progress: ProgressFactory = discard_progress,
    verify: bool = False,
) -> CopyResult:
    """Create or update a copy of `source`, which may be running.

    `urls` maps keys of the config's `storage` section to the copy's backends. With `verify`, the blobs
    of earlier copies are hashed again too.
    """
    destination = Destination(source, destination_directory, urls)
    source.files.check_owner()
    try:
        with translate_errors(), destination.open_store() as store:
            return _copy_contents(source, destination, store, progress, verify)
    except StoreError as error:
        raise InputError(f"{error}. Run the command again to resume") from None


def _copy_contents(
    source: Fleet, destination: Destination, store: Store, progress: ProgressFactory, verify: bool
) -> CopyResult:
    # Read before the rows, or it could mark a label as pulled that the copy lacks.
    state_path = source.directory / sync_state.STATE_FILE_NAME
    label_studio_state = state_path.read_bytes() if state_path.exists() else None
    with store.read() as target, source.store.read() as snapshot:
        if replication.has_extra_rows(target, snapshot):
            raise InputError(
                f"{destination.directory} has frames or labels that this fleet lacks; name a new directory"
            )
        verified_sizes, required_sizes = {} if verify else list_blob_sizes(target), list_blob_sizes(snapshot)
    destination.copy_local_files()
    copier = BlobCopier(source.files, destination.files, verified_sizes, progress)
    # The bulk is copied outside a snapshot, which would make a running cloud's WAL grow for hours.
    copier.copy_blobs(required_sizes)

    while True:  # repeats if a frame of the snapshot is deleted before its blob is read
        with source.store.read() as snapshot:
            missing_keys = copier.copy_blobs(required_sizes := list_blob_sizes(snapshot))
            if not _is_any_deleted(source, missing_keys):
                row_count = _write_rows(source, snapshot, destination, store)
                deleted_ids = get_deleted_ids(snapshot)
                break

    if label_studio_state is not None:
        destination.write_file(sync_state.STATE_FILE_NAME, label_studio_state)
    copier.remove_obsolete_blobs(deleted_ids)
    deletion.remove_pick_copies(destination.directory, deleted_ids)
    store.truncate_wal()
    if missing_keys:
        examples = ", ".join(map(source.files.format_location, missing_keys[:3]))
        raise InputError(
            f"the copy has all but {len(missing_keys)} files, which are missing or corrupt: {examples}"
        )
    return CopyResult(row_count, len(required_sizes), copier.copied_count, copier.copied_bytes)


def _write_rows(source: Fleet, snapshot: Session, destination: Destination, store: Store) -> int:
    with store.write(mark_used=False) as target:
        destination.check_owner(target, store.database.name)  # again, since the blobs may have taken hours
        replication.mark_unused_copy(target, source.id, has_bucket=bool(destination.storage.files))
        return replication.replace_all(snapshot, store, target)


def _is_any_deleted(fleet: Fleet, keys: list[str]) -> bool:
    with fleet.store.read() as session:
        return any(deletion.is_deleted(session, PurePosixPath(key).stem) for key in keys)
