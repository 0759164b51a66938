"""Queries about the fleet as a whole: its identity, its task and the files that it references."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from fal_cloud.store.blobs import get_frame_key, get_model_key
from fal_cloud.store.schema import FleetRow, FrameRow, ModelRow
from fal_core.annotations.labels import LabelKind


def find_owner(session: Session) -> FleetRow | None:
    """Return the fleet that owns the database, or None if the database holds no complete fleet."""
    return session.scalar(select(FleetRow))


def mark_copy_used(session: Session) -> None:
    """Clear `is_unused_copy`, so that `fal copy` no longer overwrites this database."""
    session.execute(update(FleetRow).where(FleetRow.is_unused_copy).values(is_unused_copy=False))


def get_task(session: Session) -> str:
    """Return the task name, which all models of a fleet share."""
    return session.scalars(select(ModelRow.task).limit(1)).one()


def get_label_kind(session: Session) -> LabelKind:
    """Return the label kind, which all models of a fleet share."""
    return session.scalars(select(ModelRow.label_kind).limit(1)).one()


def list_blob_sizes(session: Session) -> dict[str, int]:
    """Return the size in bytes of every model and frame that the database references, by blob key."""
    frames = session.execute(select(FrameRow.id, FrameRow.size)).all()
    models = session.execute(select(ModelRow.digest, ModelRow.size)).all()
    return {get_model_key(digest): size for digest, size in models} | {
        get_frame_key(frame_id): size for frame_id, size in frames
    }
