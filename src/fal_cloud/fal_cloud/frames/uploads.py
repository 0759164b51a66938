"""Storing the frames that robots upload on request."""

import time

from fal_cloud.errors import NotRequestedError
from fal_cloud.fleet import Fleet
from fal_cloud.frames import deletion
from fal_cloud.store import Session
from fal_cloud.store.blobs import get_frame_key
from fal_cloud.store.queries import deletions as deletion_queries
from fal_cloud.store.queries import frames as frame_queries
from fal_cloud.store.queries import requests as request_queries
from fal_cloud.store.schema import DeletedRow, FrameRow, RequestRow, RobotRow
from fal_core.errors import InputError
from fal_core.fleet.protocol import to_unix_seconds
from fal_core.images.frames import Frame, decode_file


def receive_frame(
    fleet: Fleet, robot_name: str, frame_id: str, jpeg: bytes, camera: str, stamp_ns: int
) -> None:
    """Durably store and queue a requested frame. The call is idempotent.

    Raises:
        NotRequestedError: The frame was not requested from `robot_name`.
        InputError: `jpeg` is not a JPEG whose content hash is `frame_id`.
    """
    with fleet.store.read() as session:
        if frame_queries.is_uploaded_by(session, frame_id, robot_name):
            return
        if (request := request_queries.find_request(session, robot_name, frame_id)) is None:
            raise NotRequestedError(f"frame {frame_id} was not requested from {robot_name}")
    frame = decode_file(jpeg)
    if frame.source_jpeg is None or frame.id != frame_id:
        raise InputError(f"the request body is not the JPEG of frame {frame_id}")
    row = store_pixels(fleet, frame, camera)  # outside the write lock, so a slow bucket blocks no writer
    row.robot, row.stamp_ns = robot_name, stamp_ns
    with fleet.store.write() as session:
        is_accepted = _enqueue_frame(session, row, request)
    if not is_accepted:
        fleet.files.remove([get_frame_key(frame_id)])


def _enqueue_frame(session: Session, row: FrameRow, request: RequestRow) -> bool:
    """Add `row` to the queue, or return False if a deletion covers it.

    `request` is honored even if it has just expired, since the file would otherwise have no row.
    """
    if session.get(FrameRow, row.id) is None:
        robot, taken_at = session.get_one(RobotRow, request.robot), to_unix_seconds(row.stamp_ns, time.time())
        if deletion.is_deleted(session, row.id) or deletion_queries.is_erased(session, robot, taken_at):
            session.merge(DeletedRow(id=row.id, has_files=True))
            request_queries.mark_lost(session, request.robot, [row.id])
            return False
        row.round, row.purpose, row.priority = request.round, request.purpose, request.priority
        row.reason, row.embedder, row.vectors = request.reason, request.embedder, request.vectors
        session.add(row)
    request_queries.delete_request(session, request.robot, row.id)
    return True


def store_pixels(fleet: Fleet, frame: Frame, source: str) -> FrameRow:
    """Write the frame's JPEG, and return a row for the caller to add. `source` is a topic or a path."""
    fleet.files.write(get_frame_key(frame.id), frame.jpeg)
    height, width = frame.image.shape[:2]
    return FrameRow(
        id=frame.id, source=source, stored_at=time.time(), width=width, height=height, size=len(frame.jpeg)
    )
