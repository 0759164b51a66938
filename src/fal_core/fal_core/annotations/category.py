"""Classification labels: one class per frame."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fal_core.annotations.base import LabelType
from fal_core.annotations.metrics import Coverages, MetricResult, compute_accuracy


@dataclass(frozen=True)
class Category:
    """The class of a whole frame, with a confidence `score` from 0 to 1."""

    class_id: int
    score: float = 1.0


class CategoryLabelType(LabelType[Category]):
    """Stores a label as `{"class_id": ...}`, optionally with its `score`."""

    kind = "class"
    python_type = Category
    default_task = "classification"
    metric_name = "accuracy"
    api_field = "class_name"
    typical_item_count = 1
    supports_aggregate = False
    has_coverage = False

    def serialize_label(self, label: Category, with_scores: bool) -> Any:
        return {"class_id": label.class_id} | ({"score": label.score} if with_scores else {})

    def deserialize_label(self, stored: Any) -> Category:
        return Category(**stored)

    def to_api_fields(self, label: Category, classes: list[str]) -> dict[str, Any]:
        return {"class_id": label.class_id, "class_name": classes[label.class_id], "score": label.score}

    def get_class_ids(self, label: Category) -> set[int]:
        return {label.class_id}

    def is_same(self, first: Category, second: Category, tolerance: float) -> bool:
        return first.class_id == second.class_id

    def compute_metric(
        self,
        predictions: Iterable[Category],
        ground_truth: Sequence[Category],
        classes: list[str],
        coverages: Coverages | None = None,
    ) -> MetricResult:
        return compute_accuracy(predictions, ground_truth, classes)
