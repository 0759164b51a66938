"""Queries about rounds, and about the stored frames that a round must take into account."""

from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fal_cloud.store.schema import FrameRow, RoundRow

_OPEN_ROUNDS = select(RoundRow).filter_by(closed=False)
_LATEST_ID = select(func.max(RoundRow.id))
_FRAME_COUNT = select(func.count()).select_from(FrameRow)
_VALIDATION_COUNT = _FRAME_COUNT.filter_by(purpose="validation")


def list_open_rounds(session: Session) -> Sequence[RoundRow]:
    """Return the rounds whose pool stage has not run."""
    return session.scalars(_OPEN_ROUNDS).all()


def get_latest_round_id(session: Session) -> int:
    """Return the highest round id, or 0 before the first round."""
    return session.connection().scalar(_LATEST_ID) or 0


def find_latest_round(session: Session) -> RoundRow | None:
    """Return the round with the highest id, open or closed."""
    return session.scalar(select(RoundRow).order_by(RoundRow.id.desc()).limit(1))


def get_max_frames_seen(session: Session) -> int:
    """Return the highest cumulative `frames_seen` of any round, or 0 before the first round."""
    return session.scalar(select(func.max(RoundRow.frames_seen))) or 0


def count_queued_frames(session: Session) -> int:
    """Count the frames that wait for a label, of either purpose."""
    return session.execute(_FRAME_COUNT.filter_by(state="queued")).scalar_one()


def count_validation_frames(session: Session) -> int:
    """Count the stored validation frames that were not skipped."""
    return session.execute(_VALIDATION_COUNT.where(FrameRow.state != "skipped")).scalar_one()


def has_imported_validation_set(session: Session) -> bool:
    """Return whether any validation frame belongs to no round."""
    return bool(session.scalar(_VALIDATION_COUNT.where(FrameRow.round.is_(None))))


def load_stored_vectors(session: Session, embedder: str) -> dict[str, bytes]:
    """Load the vectors of the stored frames under `embedder`, by frame id, omitting empty ones."""
    rows = session.execute(select(FrameRow.id, FrameRow.vectors).filter_by(embedder=embedder))
    return {frame_id: vectors for frame_id, vectors in rows if vectors}
