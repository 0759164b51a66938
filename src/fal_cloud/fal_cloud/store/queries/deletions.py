"""Queries that delete frames, and that read the records of deleted frames and erased time ranges."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Select, delete, func, insert, literal, select, update
from sqlalchemy.orm import Session

from fal_cloud.store.queries import frames
from fal_cloud.store.schema import DeletedRow, ErasureRow, FrameRow, LabelRow, RequestRow, RobotRow, SketchRow


def delete_frame(session: Session, frame_id: str) -> None:
    """Replace the frame and its labels with a `DeletedRow`. The caller removes its files."""
    _delete_frames(session, FrameRow.id == frame_id)


def delete_matching_frames(session: Session, criteria: frames.FrameCriteria) -> int:
    """Delete each frame that matches `criteria` as `delete_frame` does, and return their count."""
    return _delete_frames(session, criteria.build_condition())


def _delete_frames(session: Session, condition: ColumnElement[bool]) -> int:
    frame_ids = select(FrameRow.id).where(condition)
    session.execute(insert(DeletedRow).from_select(["id", "has_files"], frame_ids.add_columns(literal(True))))
    session.execute(delete(LabelRow).where(LabelRow.frame.in_(frame_ids)))
    deleted_count = session.connection().execute(delete(FrameRow).where(condition)).rowcount
    session.execute(delete(RequestRow).where(RequestRow.frame.in_(select(DeletedRow.id))))
    clear_deleted_embeddings(session)
    return deleted_count


def clear_deleted_embeddings(session: Session, robot_name: str | None = None) -> None:
    """Clear the embeddings of deleted frames in the sketch of `robot_name`, or in all sketches.

    The sketch rows remain until the robot evicts the frames.
    """
    is_deleted = select(DeletedRow.id).where(DeletedRow.id == SketchRow.frame).exists()
    statement = update(SketchRow).where(is_deleted)
    if robot_name is not None:
        statement = statement.where(SketchRow.robot == robot_name)
    session.execute(statement.values(vectors=b""))


def get_deleted_ids(session: Session) -> set[str]:
    """Return the ids of all deleted frames."""
    return set(session.scalars(select(DeletedRow.id)))


def get_deleted_ids_with_files(session: Session) -> set[str]:
    """Return the ids of the deleted frames whose files are not yet removed."""
    return set(session.scalars(select(DeletedRow.id).where(DeletedRow.has_files)))


def mark_files_removed(session: Session, frame_ids: Collection[str]) -> None:
    """Record that the files of the deleted frames `frame_ids` are removed."""
    session.execute(update(DeletedRow), [{"id": frame_id, "has_files": False} for frame_id in frame_ids])


def get_latest_erasure_id(session: Session) -> int:
    """Return the highest erasure id, or 0 if there is no erasure."""
    return session.scalar(select(func.max(ErasureRow.id))) or 0


def list_pending_erasures(session: Session, robot: RobotRow) -> Sequence[ErasureRow]:
    """Return the erasures that `robot` has not yet applied to its cache."""
    return session.scalars(_select_pending_erasures(robot)).all()


def is_erased(session: Session, robot: RobotRow, taken_at: float | None) -> bool:
    """Return whether an erasure covers a frame that `robot` captured at `taken_at`, in Unix seconds.

    If `taken_at` is None, any erasure that the robot has not yet applied may cover the frame.
    """
    erasures = (
        _select_pending_erasures(robot)
        if taken_at is None
        else _select_erasures(robot).where(ErasureRow.since <= taken_at, ErasureRow.until > taken_at)
    )
    return session.scalar(erasures.limit(1)) is not None


def _select_erasures(robot: RobotRow) -> Select[ErasureRow]:
    return select(ErasureRow).where(ErasureRow.robot.is_(None) | (ErasureRow.robot == robot.name))


def _select_pending_erasures(robot: RobotRow) -> Select[ErasureRow]:
    return _select_erasures(robot).where(ErasureRow.id > robot.erased)
