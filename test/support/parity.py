"""Compares a detector's boxes with those of ultralytics' `YOLO.predict`."""

import cv2
import numpy as np
import pytest

import fal_models.families.ultralytics  # noqa: F401  # disables ultralytics' network access
from fal_models.inference import openvino_runtime, runtimes
from fal_models.model import create_model

MIN_IOU = 0.9


def make_frame_variants(image):
    """Return `image` as a landscape, a portrait, a small and a 16:9 frame."""
    sizes = [(480, 360), (301, 500), (113, 75), (960, 540)]
    return [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for size in sizes]


def count_matches(expected_rows, boxes):
    """Return how many rows of x_min, y_min, x_max, y_max, score and class have a box at `MIN_IOU`."""
    actual = np.array(boxes).reshape(-1, 6)
    match_count = 0
    for row in expected_rows:
        corners = actual[actual[:, 4] == row[5], :4]
        overlaps = (
            (np.minimum(corners[:, 2:], row[2:4]) - np.maximum(corners[:, :2], row[:2])).clip(0).prod(1)
        )
        unions = (corners[:, 2:] - corners[:, :2]).prod(1) + np.prod(row[2:4] - row[:2]) - overlaps
        match_count += bool((overlaps >= MIN_IOU * unions).any())
    return match_count


def compare_with_ultralytics(path, frames):
    """Return the counts of matched, expected and actual boxes of the checkpoint `path`, in f32."""
    from ultralytics import YOLO

    peer, counts = YOLO(path), np.zeros(3, int)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(openvino_runtime, "select_float_precision", lambda: "f32")
        patch.setattr(runtimes, "has_cuda", lambda: False)
        model = create_model(None, None, path)
        for frame in frames:
            rows = peer.predict(frame, device="cpu", verbose=False)[0].boxes.data.numpy()
            rows = rows[(rows[:, 2:4] > rows[:, :2]).all(axis=1)]  # a box inside the padding has no area
            boxes = model.predict(frame).label
            counts += count_matches(rows, boxes), len(rows), len(boxes)
    return counts.tolist()


def assert_matches_ultralytics(path, frames, min_box_count):
    match_count, expected_count, actual_count = compare_with_ultralytics(path, frames)
    assert expected_count >= min_box_count
    assert match_count >= 0.99 * max(expected_count, actual_count)
