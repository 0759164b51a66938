"""Queries about upload requests. A request is pending until its frame arrives or it is marked lost."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, String, bindparam, delete, func, select, true, update
from sqlalchemy.orm import Session

from fal_cloud.store.schema import RequestRow

MAX_IDS_PER_QUERY = 10_000

_NAME = bindparam("name", type_=String)
_FRAMES = bindparam("frames", type_=String, expanding=True)
_MARK_LOST = update(RequestRow).filter_by(robot=_NAME).where(RequestRow.frame.in_(_FRAMES)).values(lost=True)
_PENDING = select(RequestRow.frame).filter_by(robot=_NAME, lost=False).order_by(RequestRow.priority.desc())
_ANY_LOST = (
    select(RequestRow.id).where(RequestRow.lost | (RequestRow.expires_at <= bindparam("now"))).limit(1)
)
_COUNT = select(func.count()).select_from(RequestRow)


def exclude_requests(request_ids: Collection[int]) -> ColumnElement[bool]:
    """Build the condition that a request is not in `request_ids`, for use in other queries."""
    return ~RequestRow.id.in_(request_ids) if request_ids else true()


def list_requested_frame_ids(session: Session, robot: str) -> list[str]:
    """Return the frames that `robot` must upload, highest priority first."""
    return list(session.connection().scalars(_PENDING, {"name": robot}))


def find_request(session: Session, robot: str, frame_id: str) -> RequestRow | None:
    """Return the request that `robot` upload the frame, or None if there is none."""
    return session.scalar(select(RequestRow).filter_by(frame=frame_id, robot=robot))


def get_latest_request_ids(session: Session) -> dict[str, int]:
    """Return the highest request id of each robot that has a request, by robot name."""
    query = select(RequestRow.robot, func.max(RequestRow.id)).group_by(RequestRow.robot)
    return dict(session.execute(query).all())


def has_lost_requests(session: Session, now: float) -> bool:
    """Return whether any request is lost, or has expired at `now`."""
    return session.scalar(_ANY_LOST, {"now": now}) is not None


def list_lost_requests(session: Session) -> Sequence[RequestRow]:
    """Return the oldest lost requests, at most `MAX_IDS_PER_QUERY` of them."""
    lost = select(RequestRow).where(RequestRow.lost).order_by(RequestRow.id)
    return session.scalars(lost.limit(MAX_IDS_PER_QUERY)).all()


def list_overdue_robots(session: Session, now: float) -> Sequence[str]:
    """Return the names of the robots with a pending request that has expired at `now`."""
    overdue = select(RequestRow.robot).where(~RequestRow.lost, RequestRow.expires_at <= now)
    return session.scalars(overdue.distinct()).all()


def count_requests(session: Session, request_ids: Collection[int]) -> int:
    """Count how many of `request_ids` still exist."""
    return session.execute(_COUNT.where(RequestRow.id.in_(request_ids))).scalar_one()


def count_pending_requests(session: Session) -> int:
    """Count the requests that are not lost."""
    return session.execute(_COUNT.filter_by(lost=False)).scalar_one()


def count_robot_requests(session: Session, robots: Collection[str]) -> int:
    """Count the requests addressed to any of `robots`, lost ones included."""
    return session.execute(_COUNT.where(RequestRow.robot.in_(robots))).scalar_one()


def count_validation_requests(session: Session) -> int:
    """Count the requests for validation frames, lost ones included."""
    return session.execute(_COUNT.filter_by(purpose="validation")).scalar_one()


def count_capture_requests(session: Session, robot: str) -> int:
    """Count the requests for frames that `robot` captured outside a round."""
    return session.execute(_COUNT.filter_by(robot=robot, round=None)).scalar_one()


def mark_lost(session: Session, robot: str, frame_ids: list[str]) -> None:
    """Mark the requests to `robot` for `frame_ids` as lost."""
    session.connection().execute(_MARK_LOST, {"name": robot, "frames": frame_ids})


def mark_all_lost(session: Session, robot: str) -> None:
    """Mark every request to `robot` as lost."""
    session.execute(update(RequestRow).filter_by(robot=robot).values(lost=True))


def delete_request(session: Session, robot: str, frame_id: str) -> None:
    """Delete the request that `robot` upload the frame, if it still exists."""
    session.execute(delete(RequestRow).filter_by(frame=frame_id, robot=robot))


def delete_requests(session: Session, request_ids: Collection[int]) -> None:
    """Delete requests by their own ids, not by frame id."""
    session.execute(delete(RequestRow).where(RequestRow.id.in_(request_ids)))


def delete_lost_requests(session: Session, frame_ids: Collection[str]) -> None:
    """Delete the lost requests for `frame_ids`, to any robot."""
    session.execute(delete(RequestRow).where(RequestRow.frame.in_(frame_ids), RequestRow.lost))
