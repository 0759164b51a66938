"""Adding, renaming and listing classes. A class keeps its id and all its former names permanently."""

from typing import TYPE_CHECKING, Any, get_args

from fal_cloud.errors import NotFoundError
from fal_cloud.store import Session
from fal_cloud.store.queries.classes import get_class_ids_by_name, list_class_names
from fal_cloud.store.queries.coverage import count_labels_by_coverage
from fal_cloud.store.schema import ClassRow
from fal_core.annotations.coverage import is_class_covered
from fal_core.annotations.labels import LABEL_TYPES, MAX_CLASSES, LabelKind
from fal_core.errors import InputError
from fal_core.fleet.pool import Purpose
from fal_core.task import get_resizable_learner
from fal_core.utils.names import normalize_name

if TYPE_CHECKING:
    from fal_cloud.fleet import Fleet


def add_class(fleet: "Fleet", name: str) -> int:
    """Add the class `name`, and return its id. Raises `InputError` if the fleet's task cannot add classes."""
    kind = fleet.label_kind
    if fleet.task != LABEL_TYPES[kind].default_task:  # every built-in task can, and loading one imports torch
        get_resizable_learner(fleet.task)
    with fleet.store.write() as session:
        class_names = list_class_names(session)
        _check_name_available(session, name)
        validate_class_names([*class_names, name := name.strip()], kind)
        session.add(ClassRow(id=len(class_names), name=name))
    return len(class_names)


def get_coverage_report(session: Session) -> dict[str, Any]:
    """Return the number of labels by purpose, and for each of `classes` the number of those that cover it."""
    report: dict[str, Any] = {
        "classes": [{"id": class_id, "name": name} for class_id, name in enumerate(list_class_names(session))]
    }
    for purpose in get_args(Purpose):
        counts = count_labels_by_coverage(session, purpose)
        report[purpose] = sum(counts.values())
        for row in report["classes"]:
            row[purpose] = sum(count for ids, count in counts.items() if is_class_covered(ids, row["id"]))
    return report


def rename_class(session: Session, class_id: int, name: str, kind: LabelKind) -> None:
    """Rename the class `class_id` to `name`, and record its previous name as a former name."""
    if (row := session.get(ClassRow, class_id)) is None:
        raise NotFoundError(f"there is no class {class_id}")
    _check_name_available(session, name, class_id)
    validate_class_names([name := name.strip()], kind)
    row.former_names = sorted({*row.former_names, row.name} - {name})
    row.name = name


def validate_class_names(class_names: list[str], kind: LabelKind | None = None) -> None:
    """Raise `InputError` unless `class_names` are valid, also for the export formats of `kind` if given."""
    from fal_data.formats import check_class_names  # imported late, since it loads every format

    max_count = LABEL_TYPES[kind].max_classes if kind else MAX_CLASSES
    if not 0 < len(class_names) <= max_count:
        raise InputError(f"a fleet needs from 1 to {max_count} classes, not {len(class_names)}")
    for name in class_names:
        if not name or len(name) > 100 or not name.isprintable():
            raise InputError(f"a class name must be 1 to 100 printable characters, not {name[:100]!r}")
        if class_names.count(name) > 1:
            raise InputError(f"the class {name!r} is given twice")
    if kind:
        check_class_names(class_names, kind)


def _check_name_available(session: Session, name: str, excluded_id: int | None = None) -> None:
    for used_name, class_id in get_class_ids_by_name(session).items():
        if class_id != excluded_id and normalize_name(used_name) == normalize_name(name):
            current_name = list_class_names(session)[class_id]
            if used_name == current_name:
                raise InputError(f"the fleet already has the class {used_name!r}")
            raise InputError(
                f"{used_name!r} is a former name of {current_name!r}, and older files still use it"
            )
