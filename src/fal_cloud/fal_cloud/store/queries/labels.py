"""Queries on labels. A label's id is its version, and a frame's highest version is its current label."""

from collections.abc import Collection, Iterable

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fal_cloud.store.schema import FrameRow, LabelRow
from fal_core.fleet.pool import Purpose

IS_CURRENT_LABEL = LabelRow.id.in_(select(func.max(LabelRow.id)).group_by(LabelRow.frame))
_CURRENT_LABELS = select(LabelRow).where(IS_CURRENT_LABEL)


def find_current_label(session: Session, frame_id: str) -> LabelRow | None:
    """Return the latest version of the frame's label, or None if it has no label."""
    return session.scalar(select(LabelRow).filter_by(frame=frame_id).order_by(LabelRow.id.desc()).limit(1))


def get_latest_label_id(session: Session, purpose: Purpose) -> int:
    """Return the highest label id among the frames with `purpose`, or 0 if none is labeled."""
    label_ids = select(LabelRow.id).join(FrameRow).filter_by(purpose=purpose)
    return session.scalar(label_ids.order_by(LabelRow.id.desc()).limit(1)) or 0


def iter_current_labels(session: Session, purpose: Purpose | None = None) -> Iterable[LabelRow]:
    """Iterate over the current labels of all frames, or of those with `purpose` in frame id order."""
    if purpose is None:
        return session.scalars(_CURRENT_LABELS)
    return session.scalars(_CURRENT_LABELS.join(FrameRow).filter_by(purpose=purpose).order_by(LabelRow.frame))


def iter_label_versions(session: Session, frame_ids: Collection[str]) -> Iterable[LabelRow]:
    """Iterate over every label version of `frame_ids`, oldest first."""
    return session.scalars(select(LabelRow).where(LabelRow.frame.in_(frame_ids)).order_by(LabelRow.id))
