"""Detection labels: a list of bounding boxes per frame."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fal_core.annotations.base import LabelType
from fal_core.annotations.metrics import Coverages, MetricResult, compute_map50

MAX_BOXES = 5000  # per frame


class Box(NamedTuple):
    """An axis-aligned bounding box, in pixels of the source frame, with a confidence `score` from 0 to 1."""

    x_min: float
    y_min: float
    x_max: float
    y_max: float
    class_id: int
    score: float = 1.0


def clip_boxes(boxes: list[Box], width: int, height: int) -> list[Box]:
    """Clip `boxes` to a frame of `width` x `height` pixels, and drop those that have no area left."""
    clipped = [
        box._replace(
            x_min=max(box.x_min, 0.0),
            y_min=max(box.y_min, 0.0),
            x_max=min(box.x_max, float(width)),
            y_max=min(box.y_max, float(height)),
        )
        for box in boxes
    ]
    return [box for box in clipped if box.x_max > box.x_min and box.y_max > box.y_min]


class BoxesLabelType(LabelType[list[Box]]):
    """Stores each box as `[x_min, y_min, x_max, y_max, class_id]`, optionally followed by its score."""

    kind = "boxes"
    python_type = list
    default_task = "detection"
    metric_name = "mAP50"
    api_field = "boxes"
    typical_item_count = 5

    def serialize_label(self, label: list[Box], with_scores: bool) -> Any:
        return [list(box if with_scores else box[:5]) for box in label]

    def deserialize_label(self, stored: Any) -> list[Box]:
        return [Box(*box) for box in stored]

    def to_api_fields(self, label: list[Box], classes: list[str]) -> dict[str, Any]:
        return {"boxes": [box._asdict() | {"class_name": classes[box.class_id]} for box in label]}

    def get_class_ids(self, label: list[Box]) -> set[int]:
        return {box.class_id for box in label}

    def is_same(self, first: list[Box], second: list[Box], tolerance: float) -> bool:
        if len(first) != len(second):
            return False
        unmatched = sorted(second)
        for box in sorted(first):
            match = next((other for other in unmatched if _is_same_box(box, other, tolerance)), None)
            if match is None:
                return False
            unmatched.remove(match)
        return True

    def compute_metric(
        self,
        predictions: Iterable[list[Box]],
        ground_truth: Sequence[list[Box]],
        classes: list[str],
        coverages: Coverages | None = None,
    ) -> MetricResult:
        return compute_map50(predictions, ground_truth, classes, coverages)

    def merge_labels(
        self, base: list[Box], base_ids: frozenset[int] | None, update: list[Box], update_ids: frozenset[int]
    ) -> list[Box]:
        kept = [box for box in base if box.class_id not in update_ids]
        return kept + [box for box in update if box.class_id in update_ids]

    def fit_to_frame(self, label: list[Box], width: int, height: int) -> list[Box]:
        return clip_boxes(label, width, height)

    def get_boxes(self, label: list[Box]) -> list[Box]:
        return label


def _is_same_box(first: Box, second: Box, tolerance: float) -> bool:
    return first.class_id == second.class_id and all(
        abs(first[side] - second[side]) <= tolerance for side in range(4)
    )
