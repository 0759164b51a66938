"""Aggregate queries for status reports."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from fal_cloud.store.schema import FrameRow, ModelRow, RequestRow, RobotRow, RoundRow, SketchRow, TrafficRow

_IS_LABELED = FrameRow.state == "labeled"
_IS_IMPORTED_VALIDATION = FrameRow.round.is_(None) & (FrameRow.purpose == "validation")


class FrameGroup(NamedTuple):
    """The frames of one round that are in one state."""

    round_id: int
    state: str
    frame_count: int
    total_bytes: int


def count_frames_by_state(session: Session) -> Counter[str]:
    """Count the stored frames in each `FrameState`."""
    return _count_by(session, FrameRow.state)


def count_cached_frames_by_robot(session: Session) -> Counter[str]:
    """Count the sketch entries of each robot, by name."""
    return _count_by(session, SketchRow.robot)


def count_requests_by_robot(session: Session) -> Counter[str]:
    """Count the requests to each robot, lost ones included, by name."""
    return _count_by(session, RequestRow.robot)


def count_labeled_frames(session: Session) -> int:
    """Count the labeled frames of either purpose."""
    return _count_frames(session, _IS_LABELED)


def count_imported_validation_frames(session: Session) -> int:
    """Count the labeled validation frames that no round selected."""
    return _count_frames(session, _IS_LABELED, _IS_IMPORTED_VALIDATION)


def count_frames_without_round(session: Session) -> int:
    """Count the imported and captured frames."""
    return _count_frames(session, FrameRow.round.is_(None))


def sum_frames_seen(session: Session) -> int:
    """Return how many frames all robots have seen."""
    return session.scalar(select(func.sum(RobotRow.frames_seen))) or 0


def sum_round_counts(session: Session) -> tuple[int, int]:
    """Return the totals of `frames_read` and of `offered` over all rounds."""
    read, offered = session.execute(select(func.sum(RoundRow.frames_read), func.sum(RoundRow.offered))).one()
    return read or 0, offered or 0


def list_model_summaries(session: Session) -> list[dict[str, Any]]:
    """Return the `id`, `labels`, `verdict` and overall `score` of every model, oldest first."""
    score = ModelRow.scores["overall"].as_float().label("score")
    query = select(ModelRow.id, ModelRow.labels, ModelRow.verdict, score).order_by(ModelRow.id)
    return [row._asdict() for row in session.execute(query)]


def list_latest_rounds(session: Session, fields: Sequence[str], limit: int | None) -> Sequence[Sequence[Any]]:
    """Return the `limit` latest rounds, or all, newest first.

    Each row holds the columns that `fields` names, then `frames_read`, then the change in `frames_seen`
    since the previous round.
    """
    columns = [getattr(RoundRow, name) for name in (*fields, "frames_read")]
    newly_seen = RoundRow.frames_seen - func.lag(RoundRow.frames_seen, 1, 0).over(order_by=RoundRow.id)
    return session.execute(select(*columns, newly_seen).order_by(RoundRow.id.desc()).limit(limit)).all()


def list_frame_groups(session: Session, first_round_id: int) -> list[FrameGroup]:
    """Return frame totals by round and state, from the round `first_round_id` on."""
    keys = (FrameRow.round, FrameRow.state)
    query = select(*keys, func.count(), func.sum(FrameRow.size)).where(FrameRow.round >= first_round_id)
    return list(map(FrameGroup._make, session.execute(query.group_by(*keys))))


def get_uplink_bytes_by_round(session: Session) -> dict[int, int]:
    """Return the bytes received from all robots, by round id."""
    return dict(session.execute(select(TrafficRow.round, TrafficRow.uplink_bytes)).all())


def count_unselected_labels_by_round(session: Session, first_round_id: int) -> Counter[int]:
    """Count the labeled training frames that no round selected, from the round `first_round_id` on.

    Such a frame counts toward the last round that opened before it was stored.
    """
    next_opened_at = func.lead(RoundRow.opened_at, 1, float("inf")).over(order_by=RoundRow.opened_at)
    spans = (
        select(RoundRow.id, RoundRow.opened_at, next_opened_at.label("until"))
        .where(RoundRow.id >= first_round_id)
        .subquery()
    )
    unselected = (
        select(func.count()).select_from(FrameRow).filter_by(round=None, state="labeled", purpose="train")
    )
    in_span = unselected.where(FrameRow.stored_at >= spans.c.opened_at, FrameRow.stored_at < spans.c.until)
    return Counter(dict(session.execute(select(spans.c.id, in_span.scalar_subquery())).all()))


def _count_frames(session: Session, *conditions: ColumnElement[bool]) -> int:
    return session.execute(select(func.count()).select_from(FrameRow).where(*conditions)).scalar_one()


def _count_by(session: Session, column: InstrumentedAttribute[Any]) -> Counter[str]:
    return Counter(dict(session.execute(select(column, func.count()).group_by(column)).all()))
