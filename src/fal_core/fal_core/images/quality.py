"""Detecting blank and blurred frames. They cannot be labeled, yet they appear novel and uncertain."""

from collections.abc import Iterator

import cv2
import numpy as np

# Long sides to test at, in pixels. At the second, sensor noise in a heavy blur no longer resembles detail.
TEST_SIDES = (256, 96)
MIN_SIDE = 24
EDGE_SAMPLE_COUNT = 30  # only the strongest gradients count, so one small sharp object is enough
MIN_EDGE_STRENGTH = 1.8  # gray levels per pixel; a covered lens gives about 1, and a very dim room 3 or more
BLUR_RATIO_THRESHOLD = 0.72  # after smoothing, a sharp frame retains under 0.5 of its edge strength
# The bounds of `is_clearly_sharp`, whose margins cover its approximations.
SHARP_EDGE_STRENGTH = 2 * MIN_EDGE_STRENGTH
SHARP_RATIO_THRESHOLD = 0.45
FINE_SIGMA, COARSE_SIGMA = 0.6, 2.0  # pixels


def detect_quality_issue(image: np.ndarray) -> str:
    """Return "blank" or "blurred" for a low-quality BGR uint8 `image`, and otherwise an empty string."""
    return "" if is_clearly_sharp(image) else classify_edges(image)


def is_clearly_sharp(image: np.ndarray) -> bool:
    """Return whether `image` passes a stricter approximation of `classify_edges`, at a fraction of its cost.

    It reads only the luminance and the single strongest gradient, and resizes without antialiasing.
    """
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    for fine in _iter_test_images(gray, cv2.INTER_LINEAR):
        coarse = cv2.GaussianBlur(fine, (11, 11), COARSE_SIGMA)
        for first, second in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
            before, after = (cv2.norm(level[first], level[second], cv2.NORM_INF) for level in (fine, coarse))
            if not SHARP_EDGE_STRENGTH < after < SHARP_RATIO_THRESHOLD * before:
                return False
    return True


def classify_edges(image: np.ndarray) -> str:
    """Return the result of `detect_quality_issue`, from the strongest gradients of all channels."""
    for fine in _iter_test_images(image, cv2.INTER_AREA):
        coarse = cv2.GaussianBlur(fine, (0, 0), COARSE_SIGMA)
        edges = [
            (_measure_edge_strength(fine, axis), _measure_edge_strength(coarse, axis)) for axis in (0, 1)
        ]
        if all(after < MIN_EDGE_STRENGTH for _, after in edges):
            return "blank"
        # Smoothing weakens a sharp edge far more than a blurred one. Motion blur may affect only one axis.
        if any(after > max(BLUR_RATIO_THRESHOLD * before, MIN_EDGE_STRENGTH) for before, after in edges):
            return "blurred"
    return ""


def _iter_test_images(image: np.ndarray, interpolation: int) -> Iterator[np.ndarray]:
    """Yield `image` at each of `TEST_SIDES`, as float32 and smoothed by `FINE_SIGMA`."""
    for side in TEST_SIDES:
        ratio = min(1.0, side / max(image.shape[:2]))
        if min(image.shape[:2]) * ratio < MIN_SIDE:
            return
        image = cv2.resize(image, None, fx=ratio, fy=ratio, interpolation=interpolation)
        yield cv2.GaussianBlur(image.astype(np.float32), (0, 0), FINE_SIGMA)


def _measure_edge_strength(image: np.ndarray, axis: int) -> float:
    gradients = cv2.absdiff(image[:, 1:], image[:, :-1]) if axis else cv2.absdiff(image[1:], image[:-1])
    rows = gradients.reshape(len(gradients), -1)
    # The largest values are in the rows with the largest maxima, which leaves far fewer to partition.
    rows = rows[np.argsort(rows.max(axis=1))[-EDGE_SAMPLE_COUNT:]]
    return float(np.partition(rows.ravel(), -EDGE_SAMPLE_COUNT)[-EDGE_SAMPLE_COUNT:].mean())
