"""Queries about the cloud's copy of each robot's sketch."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    String,
    bindparam,
    delete,
    exists,
    func,
    insert,
    select,
    union_all,
    update,
)
from sqlalchemy.orm import Session

from fal_cloud.store.queries.requests import MAX_IDS_PER_QUERY, exclude_requests
from fal_cloud.store.schema import DeletedRow, ErasureRow, FrameRow, RequestRow, RobotRow, RoundRow, SketchRow
from fal_core.fleet.sketch import SketchEntry

FETCH_BATCH_SIZE = 10_000
# True for a sketch row whose frame the cloud has, or had until it was deleted.
IS_STORED = exists().where(FrameRow.id == SketchRow.frame) | exists().where(DeletedRow.id == SketchRow.frame)

_NAME = bindparam("name", type_=String)
_FRAMES = bindparam("frames", type_=String, expanding=True)
_DELETE_SKETCH = delete(SketchRow).filter_by(robot=_NAME)
_DELETE_ENTRIES = _DELETE_SKETCH.where(SketchRow.frame.in_(_FRAMES))
_MARK_OFFERED = (
    update(SketchRow).filter_by(robot=_NAME).where(SketchRow.frame.in_(_FRAMES)).values(offered=True)
)
_CACHED_IDS = select(SketchRow.frame).filter_by(robot=_NAME)
_STORED_IDS = _CACHED_IDS.where(IS_STORED)
_SYNC_COUNTERS = select(
    select(func.max(RoundRow.id)).where(RoundRow.closed).scalar_subquery(),
    select(func.max(ErasureRow.id)).scalar_subquery(),
)
_KNOWN_IDS = union_all(
    *(select(column).where(column.in_(_FRAMES)) for column in (FrameRow.id, RequestRow.frame, DeletedRow.id))
)


class CandidateFrames(NamedTuple):
    """The frames that a round may select, by robot name, and the ids of those already offered."""

    caches: dict[str, list[SketchEntry]]
    offered: dict[str, set[str]]


def get_cached_frame_ids(session: Session, robot: str) -> set[str]:
    """Return the ids of all frames in the sketch of `robot`."""
    return set(session.connection().scalars(_CACHED_IDS, {"name": robot}).all())


def get_offered_frame_ids(session: Session, robot: str) -> set[str]:
    """Return the frames in the sketch of `robot` that are candidates for the pool stage."""
    return set(session.connection().scalars(_CACHED_IDS.filter_by(offered=True), {"name": robot}).all())


def count_candidate_frames(
    session: Session, embedder: str, excluded_robots: Collection[str]
) -> dict[str, int]:
    """Count the frames that `load_candidate_frames` returns, by robot name."""
    query = select(SketchRow.robot, func.count()).join(RobotRow).where(_is_candidate(embedder, ()))
    query = query.where(SketchRow.robot.not_in(excluded_robots))
    return dict(session.execute(query.group_by(SketchRow.robot)).all())


def _is_candidate(embedder: str, ignored_request_ids: Collection[int]) -> ColumnElement[bool]:
    is_requested = exists().where(RequestRow.frame == SketchRow.frame, exclude_requests(ignored_request_ids))
    return (RobotRow.embedder == embedder) & ~IS_STORED & ~is_requested


def list_stored_frame_ids(session: Session, robot: str) -> list[str]:
    """Return the frames in the sketch of `robot` that the cloud has stored or deleted."""
    return list(session.connection().scalars(_STORED_IDS, {"name": robot}))


def get_sync_counters(session: Session) -> tuple[int, int]:
    """Return the ids of the latest closed round and of the latest erasure, each 0 if there is none."""
    round_id, erasure_id = session.connection().execute(_SYNC_COUNTERS).one()
    return round_id or 0, erasure_id or 0


def filter_unknown_frames(session: Session, frame_ids: list[str]) -> set[str]:
    """Return those of `frame_ids` that are not stored, requested or deleted."""
    unknown = set(frame_ids)
    for start in range(0, len(frame_ids), MAX_IDS_PER_QUERY):
        unknown -= set(session.scalars(_KNOWN_IDS, {"frames": frame_ids[start : start + MAX_IDS_PER_QUERY]}))
    return unknown


def load_candidate_frames(
    session: Session, embedder: str, ignored_request_ids: Collection[int] = ()
) -> CandidateFrames:
    """Load the cached frames under `embedder` that are neither stored nor requested.

    The requests in `ignored_request_ids` are treated as if they did not exist.
    """
    entry_columns = (
        SketchRow.frame,
        SketchRow.vectors,
        SketchRow.weight,
        SketchRow.uncertainty,
        SketchRow.sample_key,
    )
    query = (
        select(SketchRow.robot, SketchRow.offered, *entry_columns)
        .join(RobotRow)
        .where(_is_candidate(embedder, ignored_request_ids))
        .order_by(SketchRow.robot, SketchRow.frame)
    )
    rows: Iterable[Any] = session.connection().execute(query).yield_per(FETCH_BATCH_SIZE)
    caches, offered = defaultdict(list), defaultdict(set)
    for robot, is_offered, frame_id, *fields in rows:
        caches[robot].append(SketchEntry(frame_id, *fields))
        if is_offered:
            offered[robot].add(frame_id)
    return CandidateFrames(dict(caches), offered)


def insert_entries(session: Session, rows: Sequence[Mapping[str, object]]) -> None:
    """Insert sketch rows, each given as a mapping from column name to value."""
    session.connection().execute(insert(SketchRow), rows)


def update_entries(session: Session, rows: Sequence[Mapping[str, object]]) -> None:
    """Update sketch rows by `robot` and `frame`. A column that a mapping omits keeps its value."""
    session.execute(update(SketchRow), rows)


def mark_offered(session: Session, robot: str, frame_ids: Collection[str]) -> None:
    """Mark `frame_ids` in the sketch of `robot` as candidates for the pool stage."""
    session.connection().execute(_MARK_OFFERED, {"name": robot, "frames": list(frame_ids)})


def delete_entries(session: Session, robot: str, frame_ids: list[str]) -> None:
    """Delete `frame_ids` from the sketch of `robot`."""
    session.connection().execute(_DELETE_ENTRIES, {"name": robot, "frames": frame_ids})


def delete_sketch(session: Session, robot: str) -> None:
    """Delete every entry in the sketch of `robot`."""
    session.connection().execute(_DELETE_SKETCH, {"name": robot})
