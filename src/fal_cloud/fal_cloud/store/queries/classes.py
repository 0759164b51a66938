"""Queries on the fleet's classes."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fal_cloud.store.schema import ClassRow


def list_class_names(session: Session) -> list[str]:
    """Return the current class names, indexed by class id."""
    return list(session.scalars(select(ClassRow.name).order_by(ClassRow.id)))


def count_classes(session: Session) -> int:
    """Count the fleet's classes. Their ids are consecutive from 0."""
    return session.execute(select(func.count()).select_from(ClassRow)).scalar_one()


def get_class_ids_by_name(session: Session) -> dict[str, int]:
    """Map current and former names to class ids, so that older files, models and open pages stay valid."""
    rows = session.execute(select(ClassRow.id, ClassRow.name, ClassRow.former_names))
    return {name: row.id for row in rows for name in (*row.former_names, row.name)}
