"""A detector's predictions for one frame, as arrays with one row per box."""

from dataclasses import dataclass

import cv2
import numpy as np

from fal_core.annotations.boxes import Box


@dataclass(frozen=True)
class Detections:
    corners: np.ndarray  # (boxes, 4): x_min, y_min, x_max and y_max, in pixels
    class_scores: np.ndarray  # (boxes, classes): an independent confidence from 0 to 1 for each class
    hidden: np.ndarray  # (boxes, width): the input of the class output layer

    def __getitem__(self, rows: np.ndarray) -> "Detections":
        """Select boxes by an array of indices, or by a Boolean mask."""
        return Detections(self.corners[rows], self.class_scores[rows], self.hidden[rows])

    @property
    def class_ids(self) -> np.ndarray:
        return self.class_scores.argmax(axis=1)

    @property
    def scores(self) -> np.ndarray:
        return self.class_scores.max(axis=1)

    def suppress_overlaps(self, max_iou: float, max_count: int) -> "Detections":
        """Apply non-maximum suppression within each class, and return the `max_count` best boxes in order."""
        rectangles = np.hstack([self.corners[:, :2], self.corners[:, 2:] - self.corners[:, :2]])
        class_ids, scores = self.class_ids, self.scores
        kept = [np.empty(0, int)]
        # OpenCV's batched NMS offsets each class by the largest coordinate, which negative ones defeat.
        for class_id in np.unique(class_ids):
            rows = np.flatnonzero(class_ids == class_id)
            indices = cv2.dnn.NMSBoxes(rectangles[rows].tolist(), scores[rows].tolist(), 0.0, max_iou)
            kept.append(rows[np.array(indices, int)])
        rows = np.concatenate(kept)
        return self[rows[np.argsort(-scores[rows], kind="stable")[:max_count]]]

    def to_boxes(self) -> list[Box]:
        rows = zip(self.corners.tolist(), self.class_ids.tolist(), self.scores.tolist(), strict=True)
        return [Box(*corners, class_id, score) for corners, class_id, score in rows]  # type: ignore[call-arg]
