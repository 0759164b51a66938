"""Evaluation metrics: accuracy, mIoU and mAP50, each with support for bootstrap resampling.

Each `compute_*` function takes one predicted and one true label per frame, and the class names indexed by id.
`coverages` has the ids of the classes that each true label covers, or None for all.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from fal_core.annotations.labels import Box, Category, Mask

MATCH_IOU = 0.5
RECALL_LEVELS = np.arange(101) / 100
# The share of a class's true pixels that may be predicted as uncovered classes without lowering its IoU.
MAX_UNCOVERED_SHARE = 0.5

Coverages = Sequence[frozenset[int] | None]
Resampler = Callable[[np.ndarray], np.ndarray]
_Detection = tuple[float, int, bool]  # confidence, frame index, and whether it is a true positive


@dataclass(frozen=True)
class MetricResult:
    """A metric from 0 to 1, overall and by class name. Classes absent from the ground truth are omitted."""

    overall: float
    by_class: dict[str, float]
    support: dict[str, int]  # by class: the number of true boxes, or of frames for the other label kinds
    frames: int
    # Maps a (frames,) array of multiplicities to the overall and per-class values, with NaN where undefined.
    resample: Resampler = field(compare=False, repr=False)


def compute_accuracy(
    predictions: Iterable["Category"], ground_truth: Sequence["Category"], classes: list[str]
) -> MetricResult:
    """Return the fraction of frames whose class is predicted correctly, overall and by true class."""
    true_ids = np.array([truth.class_id for truth in ground_truth], int)
    is_correct = np.array([a.class_id == b.class_id for a, b in zip(predictions, ground_truth, strict=True)])
    support = np.bincount(true_ids)

    def resample_frames(multiplicities: np.ndarray) -> np.ndarray:
        correct, total = (
            np.bincount(true_ids, weights)[support > 0]
            for weights in (multiplicities * is_correct, multiplicities)
        )
        return _divide_or_nan(np.append(correct.sum(), correct), np.append(total.sum(), total))

    return _build_result(resample_frames, support, classes, len(ground_truth))


def compute_mean_iou(
    predictions: Iterable["Mask"],
    ground_truth: Sequence["Mask"],
    classes: list[str],
    coverages: Coverages | None = None,
) -> MetricResult:
    """Return each class's intersection over union, over the pixels of all frames together, and their mean.

    Pixels that are predicted as a class which the frame's label does not cover are ignored, up to
    `MAX_UNCOVERED_SHARE`, since the labeler had to give such objects another class.
    """
    class_count = len(classes)
    intersection, union, true_area = np.zeros((3, len(ground_truth), class_count))
    for frame, (mask, truth) in enumerate(zip(predictions, ground_truth, strict=True)):
        cells = (truth.pixels.astype(np.intp) * class_count + mask.pixels).ravel()
        # Ignored pixels fall past the end of the confusion matrix.
        counts = np.bincount(cells, minlength=class_count**2)[: class_count**2]
        confusion = counts.reshape(class_count, class_count)
        true_area[frame] = confusion.sum(axis=1)
        if coverages and (covered_ids := coverages[frame]) is not None:
            confusion *= np.isin(np.arange(class_count), [*covered_ids])
        intersection[frame] = confusion.diagonal()
        union[frame] = confusion.sum(axis=1) + confusion.sum(axis=0) - intersection[frame]
    support = (true_area > 0).sum(axis=0)

    def resample_frames(multiplicities: np.ndarray) -> np.ndarray:
        total_area = multiplicities @ true_area
        total_union = np.maximum(multiplicities @ union, total_area * (1 - MAX_UNCOVERED_SHARE))
        ious = _divide_or_nan(multiplicities @ intersection, total_union * (total_area > 0))
        return _prepend_mean(ious[support > 0])

    return _build_result(resample_frames, support, classes, len(ground_truth))


def compute_map50(
    predictions: Iterable[list["Box"]],
    ground_truth: Sequence[list["Box"]],
    classes: list[str],
    coverages: Coverages | None = None,
) -> MetricResult:
    """Return COCO's mAP at IoU 0.5: greedy matching by confidence, and precision at 101 recall levels."""
    detections: dict[int, list[_Detection]] = defaultdict(list)
    for frame, (boxes, truth) in enumerate(zip(predictions, ground_truth, strict=True)):
        if coverages and (covered_ids := coverages[frame]) is not None:
            boxes = [box for box in boxes if box.class_id in covered_ids]
        unmatched = list(truth)
        for box in sorted(boxes, key=lambda box: -box.score):
            ious = [compute_iou(box, other) if other.class_id == box.class_id else 0.0 for other in unmatched]
            is_match = max(ious, default=0.0) >= MATCH_IOU
            if is_match:
                del unmatched[ious.index(max(ious))]
            detections[box.class_id].append((box.score, frame, is_match))
    objects = np.array([(n, box.class_id) for n, truth in enumerate(ground_truth) for box in truth], int)
    object_frames, object_classes = objects.reshape(-1, 2).T
    support = np.bincount(object_classes)
    rankings = {index: _rank_detections(detections[index]) for index in np.flatnonzero(support).tolist()}

    def resample_frames(multiplicities: np.ndarray) -> np.ndarray:
        object_counts = np.bincount(object_classes, multiplicities[object_frames])
        precisions = [
            _compute_average_precision(multiplicities[frames], match_ranks, object_counts[class_id])
            for class_id, (frames, match_ranks) in rankings.items()
        ]
        return _prepend_mean(np.array(precisions))

    return _build_result(resample_frames, support, classes, len(ground_truth))


def _build_result(
    resample: Resampler, support: np.ndarray, classes: list[str], frame_count: int
) -> MetricResult:
    present = {classes[index]: int(support[index]) for index in np.flatnonzero(support)}
    overall, *by_class = resample(np.ones(frame_count, int)).tolist() if present else [0.0]
    return MetricResult(overall, dict(zip(present, by_class, strict=True)), present, frame_count, resample)


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _prepend_mean(by_class: np.ndarray) -> np.ndarray:
    defined = by_class[~np.isnan(by_class)]
    return np.append(defined.mean() if len(defined) else np.nan, by_class)


def _rank_detections(detections: list[_Detection]) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame index of each detection, by descending confidence, and the ranks of true positives."""
    ranked = np.array([row[1:] for row in sorted(detections, key=lambda row: -row[0])], int)
    frames, is_match = ranked.reshape(-1, 2).T
    match_ranks = np.flatnonzero(is_match)
    # False positives after the last true positive do not affect average precision.
    return frames[: match_ranks.max(initial=-1) + 1].copy(), match_ranks


def _compute_average_precision(
    multiplicities: np.ndarray, match_ranks: np.ndarray, object_count: float
) -> float:
    if not object_count:
        return np.nan
    true_positives = np.cumsum(multiplicities[match_ranks])
    precision = np.append(true_positives / np.maximum(np.cumsum(multiplicities)[match_ranks], 1), 0.0)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[np.searchsorted(true_positives / object_count, RECALL_LEVELS)].mean())


def compute_iou(a: "Box", b: "Box") -> float:
    width = min(a.x_max, b.x_max) - max(a.x_min, b.x_min)
    height = min(a.y_max, b.y_max) - max(a.y_min, b.y_min)
    if width <= 0 or height <= 0:
        return 0.0
    areas = sum((box.x_max - box.x_min) * (box.y_max - box.y_min) for box in (a, b))
    return width * height / (areas - width * height)
