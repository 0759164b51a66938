"""Infers the coverage of labels from before schema 0008, which stored none.

A class counts as covered only with evidence, because a wrong negative harms training more than a missing one.
"""

import bisect
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fal_cloud.store.queries import classes as class_queries
from fal_cloud.store.queries import coverage as coverage_queries
from fal_cloud.store.schema import ModelRow
from fal_core.annotations.labels import LABEL_TYPES, deserialize_label, get_class_ids
from fal_core.errors import InputError
from fal_models.model_file import read_metadata

if TYPE_CHECKING:
    from fal_cloud.fleet import Fleet

# The authors as those versions stored them.
IMPORT_AUTHOR_PREFIX = "import: "
SYNC_AUTHOR = "import: Label Studio"
MAX_IMPORT_GAP_SECONDS = 60  # between consecutive labels of one import, which may wait for the write lock


@dataclass(frozen=True, slots=True)
class _Version:
    """A label version, reduced to the classes that it contains."""

    class_ids: frozenset[int]
    id: int
    frame: str
    author: str
    created_at: float
    frame_stored_at: float
    is_collected: bool  # its frame came from a robot or a round, not from a dataset


def fill_missing_coverage(fleet: "Fleet") -> None:
    """Store the inferred coverage of migrated labels. If there are none, this costs one query."""
    with fleet.store.read() as session:
        if not coverage_queries.has_unknown_coverage(session):
            return
        class_count = class_queries.count_classes(session)
        models = coverage_queries.list_original_models(session)
        versions = [
            _Version(frozenset(get_class_ids(deserialize_label(content))), *columns)
            for content, *columns in coverage_queries.iter_labels_with_unknown_coverage(session)
        ]
    coverages: dict[int, frozenset[int] | None] = dict.fromkeys(version.id for version in versions)
    if LABEL_TYPES[fleet.label_kind].has_coverage:
        coverages |= _infer_coverages(versions, _estimate_class_times(fleet, models, versions, class_count))
    with fleet.store.write(mark_used=False) as session:
        coverage_queries.set_coverages(session, coverages)


def _estimate_class_times(
    fleet: "Fleet", models: Sequence[ModelRow], versions: list[_Version], class_count: int
) -> list[float]:
    """Return, by class id, the earliest time at which a model or a label proves that the class existed."""
    count_classes = functools.cache(functools.partial(_count_model_classes, fleet))
    times = [math.inf] * class_count
    for class_id in range(class_count):
        if models and class_id < count_classes(models[0]):
            times[class_id] = -math.inf
        # Classes are never removed, so a binary search reads few of the files, which may be in a bucket.
        elif (index := bisect.bisect_right(models, class_id, key=count_classes)) < len(models):
            times[class_id] = models[index].created_at
    for version in versions:
        for class_id in version.class_ids:
            times[class_id] = min(times[class_id], version.created_at)
    return [min(times[class_id:]) for class_id in range(class_count)]  # ids are assigned in ascending order


def _count_model_classes(fleet: "Fleet", row: ModelRow) -> int:
    """Return the number of classes in the model's file, or 0 if that is missing or corrupt."""
    try:
        return len(read_metadata(fleet.get_model_path(row))["classes"])
    except (OSError, InputError):
        fleet.files.check_owner()  # raises during a storage outage, so that the next call tries again
        return 0


def _infer_coverages(versions: list[_Version], class_times: list[float]) -> dict[int, frozenset[int]]:
    """Return the covered class ids by label id. `class_times` is in ascending order."""
    get_first_ids = functools.cache(lambda count: frozenset(range(count)))

    def get_existing_ids(timestamp: float) -> frozenset[int]:
        return get_first_ids(bisect.bisect_right(class_times, timestamp))

    coverages = {version.id: get_existing_ids(version.created_at) for version in versions}
    imported = [version for version in versions if _is_from_file(version)]
    collected_ids = _get_contained_ids([version for version in versions if version.is_collected])
    return coverages | _infer_imported_coverages(imported, collected_ids, get_existing_ids)


def _infer_imported_coverages(
    versions: list[_Version],
    collected_ids: frozenset[int],
    get_existing_ids: Callable[[float], frozenset[int]],
) -> dict[int, frozenset[int]]:
    """Return the covered class ids by label id. `collected_ids` are the classes on collected frames."""
    coverages: dict[int, frozenset[int]] = {}
    previous_coverages: dict[tuple[str, str], frozenset[int]] = {}
    distinct: dict[frozenset[int], frozenset[int]] = {}  # so that equal sets share memory
    for run in _split_into_imports(versions):
        contained_ids = _get_contained_ids(run)
        for version in run:
            # Importing a dataset again stored only its changed labels, which may contain few of its classes.
            previous_ids = previous_coverages.get((version.frame, version.author), frozenset())
            class_ids = contained_ids | previous_ids if contained_ids & previous_ids else contained_ids
            if version.is_collected:  # it was labeled in an export, which named the classes of that time
                class_ids |= collected_ids & get_existing_ids(version.frame_stored_at)
            class_ids = distinct.setdefault(class_ids, class_ids)
            coverages[version.id] = previous_coverages[version.frame, version.author] = class_ids
    return coverages


def _split_into_imports(versions: list[_Version]) -> list[list[_Version]]:
    """Group labels by the command that stored them. Authors are file names, which datasets may share."""
    runs_by_author: dict[str, list[list[_Version]]] = defaultdict(list)
    for version in versions:
        runs = runs_by_author[version.author]
        if (
            not runs
            or version.frame_stored_at > runs[-1][0].created_at  # an import stores all frames first
            or version.created_at - runs[-1][-1].created_at > MAX_IMPORT_GAP_SECONDS
        ):
            runs.append([])
        runs[-1].append(version)
    return [run for runs in runs_by_author.values() for run in runs]


def _is_from_file(version: _Version) -> bool:
    return version.author.startswith(IMPORT_AUTHOR_PREFIX) and version.author != SYNC_AUTHOR


def _get_contained_ids(versions: list[_Version]) -> frozenset[int]:
    return frozenset(class_id for version in versions for class_id in version.class_ids)
