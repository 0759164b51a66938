"""Segmentation labels: one class per pixel."""

import base64
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from fal_core.annotations.base import LabelType
from fal_core.annotations.metrics import Coverages, MetricResult, compute_mean_iou
from fal_core.images.frames import FrameError

IGNORE_INDEX = 255  # pixels with this value are excluded from training and evaluation
ASPECT_RATIO_TOLERANCE = 0.02  # relative; resizing rounds each side to whole pixels


class Mask:
    """A class id for each pixel, given as a (height, width) uint8 array or as PNG bytes.

    PNG bytes are decoded on each access to `pixels`, so that a large dataset fits in memory.
    """

    def __init__(self, source: np.ndarray | bytes) -> None:
        self._source = source

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mask) and np.array_equal(self.pixels, other.pixels)

    @property
    def pixels(self) -> np.ndarray:
        if isinstance(self._source, np.ndarray):
            return self._source
        return np.asarray(cv2.imdecode(np.frombuffer(self._source, np.uint8), cv2.IMREAD_UNCHANGED))

    @cached_property
    def png(self) -> bytes:
        if isinstance(self._source, bytes):
            return self._source
        return cv2.imencode(".png", self._source)[1].tobytes()

    def resize(self, width: int, height: int) -> "Mask":
        """Return a mask of `width` x `height` pixels, by nearest-neighbor interpolation."""
        if (pixels := self.pixels).shape == (height, width):
            return self
        return Mask(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT))


class MaskLabelType(LabelType[Mask]):
    """Stores a label as `{"mask": ...}`, whose value is a PNG in base64."""

    kind = "mask"
    python_type = Mask
    default_task = "segmentation"
    metric_name = "mIoU"
    api_field = "mask"
    max_classes = IGNORE_INDEX
    typical_item_count = 1000

    def serialize_label(self, label: Mask, with_scores: bool) -> Any:
        return {"mask": base64.b64encode(label.png).decode()}

    def deserialize_label(self, stored: Any) -> Mask:
        return Mask(base64.b64decode(stored["mask"]))

    def to_api_fields(self, label: Mask, classes: list[str]) -> dict[str, Any]:
        return self.serialize_label(label, with_scores=False)

    def get_class_ids(self, label: Mask) -> set[int]:
        return set(np.flatnonzero(np.bincount(label.pixels.ravel())[:IGNORE_INDEX]).tolist())

    def is_same(self, first: Mask, second: Mask, tolerance: float) -> bool:
        return first == second

    def compute_metric(
        self,
        predictions: Iterable[Mask],
        ground_truth: Sequence[Mask],
        classes: list[str],
        coverages: Coverages | None = None,
    ) -> MetricResult:
        return compute_mean_iou(predictions, ground_truth, classes, coverages)

    def merge_labels(
        self, base: Mask, base_ids: frozenset[int] | None, update: Mask, update_ids: frozenset[int]
    ) -> Mask:
        """A class that only one mask covers takes precedence, since the other could not label it."""
        old, new = base.pixels, update.pixels
        is_replaceable = np.isin(old, [*update_ids, IGNORE_INDEX]) & np.isin(new, [*update_ids, IGNORE_INDEX])
        is_added = np.isin(new, [] if base_ids is None else [*update_ids - base_ids])
        return Mask(np.where(is_replaceable | is_added, new, old))

    def fit_to_frame(self, label: Mask, width: int, height: int) -> Mask:
        rows, columns = label.pixels.shape
        if abs(columns * height / (rows * width) - 1) > ASPECT_RATIO_TOLERANCE:
            raise FrameError(f"the mask is {columns}x{rows}, which does not fit a frame of {width}x{height}")
        return label.resize(width, height)


def build_palette() -> np.ndarray:
    """Return a (256, 3) uint8 RGB color for each mask value: Pascal VOC's, which labeling tools recognize."""
    ids, colors = np.arange(256)[:, None], np.zeros((256, 3), int)
    for depth in range(3):
        colors |= ((ids >> (3 * depth + np.arange(3))) & 1) << (7 - depth)
    return colors.astype(np.uint8)
