"""Converts the outputs of a detector's graph to boxes and features.

This uses NumPy, so that a robot needs no torch, and decodes only the cells that have a confident class.
"""

import math
from collections.abc import Mapping

import numpy as np

from fal_core.annotations.detections import Detections
from fal_models.inference.graph import LEVEL_OUTPUTS, VARIANCE_PREFIX


def decode_features(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the frame's feature vector: the concatenated, L2-normalized variances of each embedded layer."""
    variances = [outputs[name][0] for name in sorted(outputs) if name.startswith(VARIANCE_PREFIX)]
    return np.concatenate([layer / max(math.sqrt(layer @ layer), 1e-12) for layer in variances])


def decode_detections(outputs: Mapping[str, np.ndarray], input_height: int, min_score: float) -> Detections:
    """Return a copy of the cells whose best class reaches `min_score`, in input pixels and before NMS."""
    min_logit = math.log(min_score / (1 - min_score)) if min_score else -math.inf
    levels = []
    for level in range(sum(name.startswith(LEVEL_OUTPUTS[0]) for name in outputs)):
        max_logits, *maps = (outputs[f"{name}_{level}"][0] for name in LEVEL_OUTPUTS)
        rows, columns = np.nonzero(max_logits >= min_logit)
        strides = np.full(len(rows), input_height / len(max_logits))
        levels.append([columns + 0.5, rows + 0.5, strides, *(values[rows, columns] for values in maps)])
    x, y, strides, logits, hidden, bins = map(np.concatenate, zip(*levels, strict=True))
    left, top, right, bottom = _compute_distances(bins).T
    corners = np.column_stack([x - left, y - top, x + right, y + bottom]) * strides[:, None]
    return Detections(corners, 1 / (1 + np.exp(-logits.clip(min=-80))), hidden)


def _compute_distances(bins: np.ndarray) -> np.ndarray:
    """Return the (N, 4) distances from a cell's center to its box's sides, in cells.

    A head regresses either the distances themselves, or the logits of a distribution over whole numbers.
    """
    if (bin_count := bins.shape[1] // 4) == 1:
        return bins
    logits = bins.reshape(-1, 4, bin_count)
    weights = np.exp(logits - logits.max(axis=2, keepdims=True))
    return (weights * np.arange(bin_count, dtype=np.float32)).sum(axis=2) / weights.sum(axis=2)
