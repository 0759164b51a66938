"""Queries on stored frames and the labeling queue. Times are Unix seconds."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, and_, func, select, true, tuple_, update
from sqlalchemy.orm import Session, undefer

from fal_cloud.store.queries import sketches
from fal_cloud.store.schema import FrameRow, FrameState, RobotRow, SketchRow
from fal_core.fleet.pool import Purpose

_WITH_EXPORTED = select(FrameRow).options(undefer(FrameRow.exported))
_BY_PRIORITY = _WITH_EXPORTED.order_by(FrameRow.priority.desc(), FrameRow.id)


@dataclass(frozen=True)
class FrameCriteria:
    """Matches frames taken in [`since`, `until`) with the given columns. None matches any value."""

    robot: str | None = None
    state: FrameState | None = None
    purpose: Purpose | None = None
    since: float | None = None
    until: float | None = None

    def build_condition(self) -> ColumnElement[bool]:
        """Return the WHERE clause, for use within the store."""
        values = {FrameRow.robot: self.robot, FrameRow.state: self.state, FrameRow.purpose: self.purpose}
        # The empty suffix keeps the query planner on `ix_frames_by_date`, which covers these columns.
        conditions = [column + "" == value for column, value in values.items() if value is not None]
        conditions += [] if self.since is None else [FrameRow.taken_at >= self.since]
        conditions += [] if self.until is None else [FrameRow.taken_at < self.until]
        return and_(true(), *conditions)


def count_frames(session: Session, criteria: FrameCriteria) -> int:
    """Return the number of frames that match `criteria`."""
    query = select(func.count()).select_from(FrameRow).where(criteria.build_condition())
    return session.execute(query).scalar_one()


def list_newest_frames(
    session: Session, criteria: FrameCriteria, cursor: tuple[float, str] | None, limit: int
) -> Sequence[FrameRow]:
    """Return up to `limit` matching frames, newest first, that follow `cursor`, a (taken_at, id) pair."""
    query = select(FrameRow).where(criteria.build_condition())
    if cursor is not None:
        query = query.where(tuple_(FrameRow.taken_at, FrameRow.id) < cursor)
    return session.scalars(query.order_by(FrameRow.taken_at.desc(), FrameRow.id.desc()).limit(limit)).all()


def iter_training_frames(session: Session) -> Iterable[tuple[str, str | None]]:
    """Iterate over the (frame id, robot) of each training frame, labeled or not, oldest first."""
    query = select(FrameRow.id, FrameRow.robot).where(FrameCriteria(purpose="train").build_condition())
    return session.execute(query.order_by(FrameRow.taken_at, FrameRow.id))


def iter_frames(session: Session, frame_ids: Collection[str]) -> Iterable[FrameRow]:
    """Iterate over the stored frames among `frame_ids`, with the deferred column `exported` loaded."""
    return session.scalars(_WITH_EXPORTED.where(FrameRow.id.in_(frame_ids)))


def list_frames_by_priority(
    session: Session,
    *,
    state: FrameState | None = None,
    frame_ids: Collection[str] | None = None,
    unleased_at: float | None = None,
    limit: int | None = None,
) -> Sequence[FrameRow]:
    """Return frames by descending priority, with the deferred column `exported` loaded.

    Each argument that is not None restricts the result. `unleased_at` excludes frames leased at that time.
    """
    query = _BY_PRIORITY
    if state is not None:
        query = query.filter_by(state=state)
    if frame_ids is not None:
        query = query.where(FrameRow.id.in_(frame_ids))
    if unleased_at is not None:
        query = query.where(FrameRow.leased_until <= unleased_at)
    return session.scalars(query.limit(limit)).all()


def get_frame_ids(session: Session, state: FrameState | None = None) -> set[str]:
    """Return the ids of all stored frames, or of those in `state`."""
    query = select(FrameRow.id)
    return set(session.scalars(query if state is None else query.filter_by(state=state)))


def get_frame_states(session: Session) -> dict[str, FrameState]:
    """Return the state of each stored frame, by id."""
    return dict(session.execute(select(FrameRow.id, FrameRow.state)).all())


def get_frame_sizes(session: Session) -> dict[str, int]:
    """Return the JPEG size of each stored frame in bytes, by id."""
    return dict(session.execute(select(FrameRow.id, FrameRow.size)).all())


def is_uploaded_by(session: Session, frame_id: str, robot_name: str) -> bool:
    """Return whether the frame is stored and came from `robot_name`."""
    return session.scalar(select(FrameRow.id).filter_by(id=frame_id, robot=robot_name)) is not None


def find_next_unleased_frame(session: Session, now: float) -> FrameRow | None:
    """Return the highest-priority queued frame that is not leased at `now`."""
    unleased = select(FrameRow).filter_by(state="queued").where(FrameRow.leased_until <= now)
    return session.scalar(unleased.order_by(FrameRow.priority.desc()).limit(1))


def get_ids_leased_until(session: Session, expiry: float) -> set[str]:
    """Return the ids of the frames whose lease expires exactly at `expiry`."""
    return set(session.scalars(select(FrameRow.id).filter_by(leased_until=expiry)))


def set_leases(session: Session, frame_ids: Collection[str], holder: str, expiry: float) -> None:
    """Lease `frame_ids` to `holder` until `expiry`, replacing any current lease."""
    statement = update(FrameRow).where(FrameRow.id.in_(frame_ids))
    session.execute(statement.values(leased_by=holder, leased_until=expiry))


def list_ids_to_prelabel(session: Session, model_id: int, limit: int) -> Sequence[str]:
    """Return the ids of queued training frames that `model_id` has not processed, by descending priority."""
    queued = select(FrameRow.id).filter_by(state="queued", purpose="train")
    outdated = queued.where(FrameRow.model.is_distinct_from(model_id))
    return session.scalars(outdated.order_by(FrameRow.priority.desc()).limit(limit)).all()


def sample_embeddings(
    session: Session, embedder: str, limit: int
) -> Iterator[tuple[str, str | None, str, bytes]]:
    """Yield (frame id, robot, state, vectors) of up to `limit` frames per state, for `embedder`.

    The states are "unseen" (only in a robot's cache), "labeled" and "queued". Frame ids are hashes, so the
    lowest ids are a uniform sample that changes little between calls.
    """
    stored = select(FrameRow.id, FrameRow.robot, FrameRow.vectors).filter_by(embedder=embedder)
    robot_names = select(RobotRow.name).filter_by(embedder=embedder)
    cached = select(SketchRow.robot, SketchRow.frame).where(SketchRow.robot.in_(robot_names))
    is_sampled = tuple_(SketchRow.robot, SketchRow.frame).in_(cached.order_by(SketchRow.frame).limit(limit))
    queries = {
        "unseen": select(SketchRow.frame, SketchRow.robot, SketchRow.vectors).where(
            is_sampled, ~sketches.IS_STORED
        ),
        "labeled": stored.filter_by(state="labeled").order_by(FrameRow.id),
        "queued": stored.filter_by(state="queued").order_by(FrameRow.id),
    }
    for state, query in queries.items():
        for frame_id, robot_name, vectors in session.execute(query.limit(limit)):
            if vectors:
                yield frame_id, robot_name, state, vectors
