"""Permanent deletion of frames. Only their ids are kept, so that they cannot be stored again."""

import time
from collections.abc import Collection
from pathlib import Path

from fal_cloud.fleet import Fleet
from fal_cloud.frames.listing import FrameFilter
from fal_cloud.labeling import frame_labels
from fal_cloud.store import Session
from fal_cloud.store.blobs import get_frame_key
from fal_cloud.store.queries import deletions as deletion_queries
from fal_cloud.store.schema import DeletedRow, ErasureRow
from fal_core.errors import InputError


def is_deleted(session: Session, frame_id: str) -> bool:
    """Return whether the frame was permanently deleted."""
    return session.get(DeletedRow, frame_id) is not None


def delete_frame(fleet: Fleet, frame_id: str) -> None:
    """Delete a frame with its labels, embeddings and files. Deleting it again is not an error."""
    with fleet.store.write() as session:
        if not is_deleted(session, frame_id):
            deletion_queries.delete_frame(session, frame_labels.get_frame(session, frame_id).id)
    remove_deleted_files(fleet)


def delete_time_range(fleet: Fleet, robot: str | None, since: float | None, until: float | None) -> int:
    """Delete the frames that `robot`, or any robot, took in [`since`, `until`), in Unix seconds.

    Robots are told to erase that range from their caches too. Returns the number of stored frames deleted.
    """
    if (robot, since, until) == (None, None, None):
        raise InputError("a deletion needs at least one of `robot`, `since` and `until`")
    with fleet.store.write() as session:
        criteria = FrameFilter(robot=robot, since=since, until=until).to_criteria(session)
        deleted_count = deletion_queries.delete_matching_frames(session, criteria)
        now = time.time()
        if (since or 0.0) < (end := now if until is None else min(until, now)):
            session.add(ErasureRow(robot=robot, since=since or 0.0, until=end))
    remove_deleted_files(fleet)
    return deleted_count


def remove_deleted_files(fleet: Fleet) -> None:
    """Remove the files of deleted frames. The cloud calls this on startup, to resume an interrupted call."""
    with fleet.store.read() as session:
        frame_ids = deletion_queries.get_deleted_ids_with_files(session)
    if not frame_ids:
        return
    fleet.files.remove([get_frame_key(frame_id) for frame_id in frame_ids])
    remove_pick_copies(fleet.directory, frame_ids)
    fleet.remove_training_states()  # their weights may derive from these frames
    with fleet.store.write() as session:
        deletion_queries.mark_files_removed(session, frame_ids)
    fleet.store.truncate_wal()


def remove_pick_copies(fleet_directory: Path, frame_ids: Collection[str]) -> None:
    """Remove the copies of `frame_ids` that `fal pick` wrote, and the contact sheets that show them."""
    for directory in fleet_directory.glob("picks/*/"):
        copies = [path for path in directory.rglob("*.jpg") if path.stem.rpartition("_")[2] in frame_ids]
        for path in [*directory.glob("contact-sheet*.jpg"), *copies] if copies else []:
            path.unlink(missing_ok=True)
