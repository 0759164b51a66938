"""The interface that each kind of label implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

from fal_core.annotations.metrics import Coverages, MetricResult

if TYPE_CHECKING:
    from fal_core.annotations.boxes import Box

MAX_CLASSES = 2000

LabelKind = Literal["boxes", "class", "mask"]
LabelT = TypeVar("LabelT")


class LabelType(ABC, Generic[LabelT]):
    """Codecs, metric and limits of one kind of label. A task selects one with `Learner.label_kind`."""

    kind: ClassVar[LabelKind]
    python_type: ClassVar[type]
    default_task: ClassVar[str]  # the built-in task for a dataset with these labels
    metric_name: ClassVar[str]
    api_field: ClassVar[str]  # the field that holds the label in an HTTP request body
    max_classes: ClassVar[int] = MAX_CLASSES
    typical_item_count: ClassVar[int]  # rows of `Output.probabilities` per frame, which scale `sum`
    supports_aggregate: ClassVar[bool] = True  # false if a frame always has exactly one item
    has_coverage: ClassVar[bool] = True  # false if a label is complete for all classes, also later ones

    @abstractmethod
    def serialize_label(self, label: LabelT, with_scores: bool) -> Any:
        """Return the stored JSON form of `label`, including its confidences if `with_scores` is true."""

    @abstractmethod
    def deserialize_label(self, stored: Any) -> LabelT:
        """Return the label whose stored JSON form is `stored`."""

    @abstractmethod
    def to_api_fields(self, label: LabelT, classes: list[str]) -> dict[str, Any]:
        """Return the fields of `label` in the HTTP API. `classes` has the class names, indexed by id."""

    @abstractmethod
    def get_class_ids(self, label: LabelT) -> set[int]:
        """Return the ids of the classes that occur in `label`."""

    @abstractmethod
    def is_same(self, first: LabelT, second: LabelT, tolerance: float) -> bool:
        """Compare two labels, ignoring confidences and coordinate differences up to `tolerance` pixels."""

    @abstractmethod
    def compute_metric(
        self,
        predictions: Iterable[LabelT],
        ground_truth: Sequence[LabelT],
        classes: list[str],
        coverages: Coverages | None = None,
    ) -> MetricResult:
        """Evaluate `predictions` against `ground_truth`. Both have one label per frame, in the same order.

        A prediction of a class outside its frame's entry in `coverages` counts as neither true nor false.
        """

    def merge_labels(
        self, base: LabelT, base_ids: frozenset[int] | None, update: LabelT, update_ids: frozenset[int]
    ) -> LabelT:
        """Return `base`, which covers `base_ids`, with the classes `update_ids` taken from `update`."""
        return update

    def fit_to_frame(self, label: LabelT, width: int, height: int) -> LabelT:
        """Return `label` adjusted to a frame of `width` x `height` pixels."""
        return label

    def get_boxes(self, label: LabelT) -> list["Box"]:
        """Return the bounding boxes of `label`, or an empty list if this kind of label has none."""
        return []
