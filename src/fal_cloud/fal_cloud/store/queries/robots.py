"""Queries about robots and their uplink traffic."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import bindparam, func, insert, select, update
from sqlalchemy.orm import Session

from fal_cloud.store.schema import RequestRow, RobotRow, SketchRow, TrafficRow

_PRESENT_COUNT = select(func.count()).where(RobotRow.last_contact > bindparam("since"))
_NAME_BY_TOKEN = select(RobotRow.name).filter_by(token_digest=bindparam("digest"))
_RECORD_CONTACT = (
    update(RobotRow)
    .filter_by(name=bindparam("robot"))
    .values(last_contact=bindparam("now"), uplink_bytes=RobotRow.uplink_bytes + bindparam("size"))
)
_HAS_SKETCH = select(SketchRow.frame).where(SketchRow.robot == RobotRow.name).exists()
_SKETCH_EMBEDDERS = select(RobotRow.embedder).where(_HAS_SKETCH).distinct()
_ADD_TRAFFIC = (
    update(TrafficRow)
    .filter_by(round=bindparam("id"))
    .values(uplink_bytes=TrafficRow.uplink_bytes + bindparam("size"))
)


def list_robots(
    session: Session, names: Collection[str] | None = None, sort_by_name: bool = False
) -> Sequence[RobotRow]:
    """Return the robots in `names`, or all robots. Revoked robots are included."""
    query = select(RobotRow) if names is None else select(RobotRow).where(RobotRow.name.in_(names))
    return session.scalars(query.order_by(RobotRow.name) if sort_by_name else query).all()


def list_robots_with_requests(session: Session) -> Sequence[RobotRow]:
    """Return the robots that have a pending upload request."""
    pending = select(RequestRow.robot).filter_by(lost=False)
    return session.scalars(select(RobotRow).where(RobotRow.name.in_(pending))).all()


def get_active_names(session: Session) -> set[str]:
    """Return the names of the robots that are not revoked."""
    return set(session.scalars(select(RobotRow.name).where(RobotRow.token_digest.is_not(None))))


def get_catch_up_names(session: Session, embedder: str) -> frozenset[str]:
    """Return the robots that missed a round and now have a fully rescored sketch under `embedder`."""
    ready = select(RobotRow.name).filter_by(missed_round=True, embedder=embedder, stale=0)
    return frozenset(session.scalars(ready.where(_HAS_SKETCH)))


def get_sketch_embedders(session: Session) -> set[str]:
    """Return the embedder versions of the sketches that are not empty."""
    return set(session.scalars(_SKETCH_EMBEDDERS))


def find_name_by_token(session: Session, token_digest: str) -> str | None:
    """Return the name of the robot whose token has the hexadecimal SHA-256 `token_digest`."""
    return session.scalar(_NAME_BY_TOKEN, {"digest": token_digest})


def count_contacted_since(session: Session, since: float) -> int:
    """Count the robots whose last contact is after `since`, in Unix seconds."""
    return session.connection().execute(_PRESENT_COUNT, {"since": since}).scalar_one()


def sum_sketch_revisions(session: Session) -> int | None:
    """Return a number that rises whenever any sketch changes, or None if the fleet has no robots."""
    return session.scalar(select(func.sum(RobotRow.revision)))


def clear_missed_round(session: Session, names: Collection[str]) -> None:
    """Clear the flag that entitles the robots in `names` to a catch-up round."""
    session.execute(update(RobotRow).where(RobotRow.name.in_(names)).values(missed_round=False))


def record_contacts(session: Session, contacts: Iterable[tuple[str, int]], now: float) -> None:
    """For each (robot name, byte count) pair, set `last_contact` to `now` and add to `uplink_bytes`."""
    parameters = [{"robot": name, "size": size, "now": now} for name, size in contacts]
    session.connection().execute(_RECORD_CONTACT, parameters)


def add_round_traffic(session: Session, bytes_by_round: Mapping[int, int]) -> None:
    """Add to each round's uplink total, creating the totals that do not exist yet."""
    connection = session.connection()
    for round_id, size in bytes_by_round.items():
        if not connection.execute(_ADD_TRAFFIC, {"id": round_id, "size": size}).rowcount:
            connection.execute(insert(TrafficRow).values(round=round_id, uplink_bytes=size))
