"""Leases, which give one holder exclusive use of a queued frame and expire unless renewed.

`now` is in Unix seconds.
"""

from fal_cloud.errors import ConflictError
from fal_cloud.labeling import frame_labels
from fal_cloud.store import Session
from fal_cloud.store.queries import frames as frame_queries
from fal_cloud.store.schema import FrameRow

LEASE_SECONDS = 600.0


def acquire_next_lease(session: Session, now: float, holder: str = "") -> FrameRow | None:
    """Lease the highest-priority available frame to `holder` and return it, or None if there is none."""
    frame = frame_queries.find_next_unleased_frame(session, now)
    if frame is not None:
        frame.leased_by, frame.leased_until = holder, now + LEASE_SECONDS
    return frame


def acquire_lease(session: Session, frame_id: str, now: float, holder: str) -> None:
    """Start or renew a lease. Raises `ConflictError` if the frame is not queued or has another holder."""
    frame = frame_labels.get_frame(session, frame_id)
    if frame.state != "queued":
        raise ConflictError(f"this frame is already {frame.state}")
    if frame.leased_until > now and not _is_held_by(frame, holder, now):
        raise ConflictError("this frame is leased to another user")
    frame.leased_by, frame.leased_until = holder, now + LEASE_SECONDS


def release_lease(session: Session, frame_id: str, now: float, holder: str) -> None:
    """End the frame's lease if `holder` holds it."""
    if _is_held_by(frame := frame_labels.get_frame(session, frame_id), holder, now):
        frame.leased_by, frame.leased_until = "", 0.0


def _is_held_by(frame: FrameRow, holder: str, now: float) -> bool:
    # A lease longer than LEASE_SECONDS belongs to a labeling tool, whatever `leased_by` says.
    return frame.leased_by == holder and frame.leased_until <= now + LEASE_SECONDS
