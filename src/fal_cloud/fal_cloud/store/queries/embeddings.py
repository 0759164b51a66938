"""Queries about the embeddings of stored and requested frames.

A stored frame has an embedding under the deployed model's embedder version, and an alternate one: under the
canary's version if there is one, and otherwise under the previous version, which a rollback restores.
"""

from collections.abc import Collection, Sequence
from itertools import chain

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Integer,
    String,
    and_,
    bindparam,
    case,
    select,
    union_all,
    update,
)
from sqlalchemy.orm import InstrumentedAttribute, Session

from fal_cloud.store.queries.requests import exclude_requests
from fal_cloud.store.schema import FrameRow, RequestRow, RobotRow, SketchRow
from fal_core.fleet.pool import Purpose, SelectedEmbeddings
from fal_core.fleet.sketch import FrameEmbedding

_EMBEDDER, _LIMIT = bindparam("embedder", type_=String), bindparam("limit", type_=Integer)


def _select_other_versions(
    column: InstrumentedAttribute[str] | InstrumentedAttribute[str | None], *conditions: ColumnElement[bool]
) -> CompoundSelect[str]:
    """Use two index ranges, since SQLite evaluates both != and OR with a full table scan."""
    frame_ids = select(FrameRow.id).where(*conditions)
    return union_all(frame_ids.where(column < _EMBEDDER), frame_ids.where(column > _EMBEDDER)).limit(_LIMIT)


_OUTDATED = _select_other_versions(FrameRow.embedder)
# The empty suffix keeps the query planner on `ix_frames_alternate`.
_OUTDATED_ALTERNATE = _select_other_versions(
    FrameRow.alternate_embedder, (FrameRow.embedder + "").is_not(None)
)
_RESTORABLE = select(FrameRow.id).filter_by(alternate_embedder=_EMBEDDER).limit(_LIMIT)
_STORED = select(FrameRow.purpose, FrameRow.vectors, FrameRow.robot).filter_by(embedder=_EMBEDDER)
_ALTERNATE = select(FrameRow.purpose, FrameRow.alternate_vectors, FrameRow.robot).filter_by(
    alternate_embedder=_EMBEDDER
)
_REQUEST_VECTORS = case(
    (RequestRow.embedder == _EMBEDDER, RequestRow.vectors),
    (RobotRow.embedder == _EMBEDDER, SketchRow.vectors),
)
_REQUESTED = (
    select(RequestRow.purpose, _REQUEST_VECTORS, RequestRow.robot)
    .join_from(RequestRow, RobotRow)
    .outerjoin(SketchRow, and_(SketchRow.robot == RequestRow.robot, SketchRow.frame == RequestRow.frame))
    .order_by(RequestRow.id)
)
_UNEMBEDDED_REQUEST_ROBOTS = select(RobotRow).where(
    RobotRow.embedder != _EMBEDDER,
    RobotRow.name.in_(
        select(RequestRow.robot).where(
            ~RequestRow.lost, RequestRow.round.is_not(None), RequestRow.embedder != _EMBEDDER
        )
    ),
)


def list_outdated_ids(
    session: Session, embedder: str, limit: int, is_alternate: bool = False
) -> Sequence[str]:
    """Return up to `limit` frames whose embedding, or whose alternate one, is not under `embedder`."""
    query = _OUTDATED_ALTERNATE if is_alternate else _OUTDATED
    return session.scalars(query, {"embedder": embedder, "limit": limit}).all()


def list_restorable_ids(session: Session, embedder: str, limit: int) -> Sequence[str]:
    """Return up to `limit` frames whose alternate embedding is under `embedder`."""
    return session.scalars(_RESTORABLE, {"embedder": embedder, "limit": limit}).all()


def swap_embeddings(session: Session, frame_ids: Collection[str], embedder: str) -> None:
    """Exchange the two embeddings of those `frame_ids` whose alternate one is still under `embedder`."""
    session.connection().execute(
        update(FrameRow)
        # The empty suffix keeps the query planner on the primary key.
        .where(FrameRow.id.in_(frame_ids), FrameRow.alternate_embedder + "" == embedder)
        .values(
            embedder=FrameRow.alternate_embedder,
            vectors=FrameRow.alternate_vectors,
            alternate_embedder=FrameRow.embedder,
            alternate_vectors=FrameRow.vectors,
        )
    )


def load_selected_embeddings(
    session: Session, embedder: str, ignored_request_ids: Collection[int] = ()
) -> SelectedEmbeddings:
    """Load the embeddings under `embedder` of all stored and requested frames, by purpose.

    A frame that was requested under another version takes its embedding from its robot's sketch.
    The requests in `ignored_request_ids` are left out.
    """
    requested = _REQUESTED.where(exclude_requests(ignored_request_ids))
    results = (session.execute(query, {"embedder": embedder}) for query in (_STORED, _ALTERNATE, requested))
    selected: dict[Purpose, list[FrameEmbedding]] = {"train": [], "validation": []}
    for purpose, vectors, robot in chain.from_iterable(results):
        if vectors:
            selected[purpose].append(FrameEmbedding(vectors, robot or ""))
    return selected


def list_robots_with_unembedded_requests(session: Session, embedder: str) -> Sequence[RobotRow]:
    """Return the robots with a pending request of a round whose frame has no embedding under `embedder`."""
    return session.scalars(_UNEMBEDDED_REQUEST_ROBOTS, {"embedder": embedder}).all()
