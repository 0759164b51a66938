"""Label coverage: the classes that a label is complete for. Objects of other classes may be unlabeled."""

from collections.abc import Iterable
from typing import NamedTuple

from fal_core.annotations.labels import Label, get_class_ids, get_label_type


class CoveredLabel(NamedTuple):
    """A label and the ids of the classes that it covers, or None for all."""

    label: Label
    covered_class_ids: frozenset[int] | None = None


def attach_coverage(label: Label, class_ids: Iterable[int]) -> CoveredLabel:
    """Return `label` as covering `class_ids` and the classes that it contains, or all if it is definitive."""
    if not get_label_type(label).has_coverage:
        return CoveredLabel(label)
    return CoveredLabel(label, frozenset(class_ids) | get_class_ids(label))


def merge_labels(base: CoveredLabel, update: CoveredLabel) -> CoveredLabel:
    """Return `base` with the classes that `update` covers taken from `update`. It covers those of both."""
    base_ids, update_ids = base.covered_class_ids, update.covered_class_ids
    if update_ids is None:
        return update
    label = get_label_type(base.label).merge_labels(base.label, base_ids, update.label, update_ids)
    return CoveredLabel(label, None if base_ids is None else base_ids | update_ids)


def is_class_covered(covered_class_ids: frozenset[int] | None, class_id: int) -> bool:
    """Return whether a label with `covered_class_ids` is complete for `class_id`."""
    return covered_class_ids is None or class_id in covered_class_ids
