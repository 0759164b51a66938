"""Queries on the classes that labels cover."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from fal_cloud.store.class_ranges import format_class_ranges, parse_class_ranges
from fal_cloud.store.queries.labels import IS_CURRENT_LABEL
from fal_cloud.store.schema import FrameRow, LabelRow, ModelRow
from fal_core.fleet.pool import Purpose

UNKNOWN_COVERAGE = "unknown"  # set by revision 0008
BATCH_SIZE = 500


def count_labels_by_coverage(session: Session, purpose: Purpose) -> dict[frozenset[int] | None, int]:
    """Count the current labels of the frames with `purpose`, by the class ids that they cover."""
    query = select(LabelRow.coverage, func.count()).where(IS_CURRENT_LABEL).join(FrameRow)
    rows = session.execute(query.filter_by(purpose=purpose).group_by(LabelRow.coverage))
    return {parse_class_ranges(coverage): count for coverage, count in rows}


def has_unknown_coverage(session: Session) -> bool:
    """Return whether migrated labels await their coverage. They are the oldest, and all get it at once."""
    return session.scalar(select(LabelRow.coverage).order_by(LabelRow.id).limit(1)) == UNKNOWN_COVERAGE


def iter_labels_with_unknown_coverage(session: Session) -> Iterable[Sequence[Any]]:
    """Iterate over the migrated labels, oldest first.

    Each row has the label's content, id, frame, author and creation time, the time at which its frame was
    stored, and whether that frame came from a robot or a round.
    """
    is_collected = FrameRow.robot.is_not(None) | FrameRow.round.is_not(None)
    columns = (LabelRow.content, LabelRow.id, LabelRow.frame, LabelRow.author, LabelRow.created_at)
    query = select(*columns, FrameRow.stored_at, is_collected).join_from(LabelRow, FrameRow)
    query = query.where(LabelRow.coverage == UNKNOWN_COVERAGE).order_by(LabelRow.id)
    return session.execute(query.execution_options(yield_per=BATCH_SIZE))


def list_original_models(session: Session) -> Sequence[ModelRow]:
    """Return the models that are not copies of another, oldest first."""
    return session.scalars(select(ModelRow).filter_by(origin=None).order_by(ModelRow.id)).all()


def set_coverages(session: Session, coverages: Mapping[int, frozenset[int] | None]) -> None:
    """Store the covered class ids of each label id in `coverages`, unless another process has done so."""
    label_ids = defaultdict(list)
    for label_id, class_ids in coverages.items():
        label_ids[format_class_ranges(class_ids)].append(label_id)
    for coverage, ids in label_ids.items():
        statement = update(LabelRow).filter_by(coverage=UNKNOWN_COVERAGE).values(coverage=coverage)
        for start in range(0, len(ids), BATCH_SIZE):
            session.execute(statement.where(LabelRow.id.in_(ids[start : start + BATCH_SIZE])))
