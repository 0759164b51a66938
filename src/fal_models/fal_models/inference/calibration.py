"""Builds a detector's int8 graph from real frames, and accepts it only if it agrees with the float graph."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fal_core.annotations.boxes import Box
from fal_core.annotations.detections import Detections
from fal_core.annotations.metrics import compute_map50
from fal_core.embeddings.projection import project_features
from fal_core.fleet.pool import NEAR_DUPLICATE_DISTANCE
from fal_models.inference.decoding import decode_features
from fal_models.inference.graph import VARIANCE_PREFIX

FRAME_COUNT = 32
MIN_FRAME_COUNT = 16
# The float graph's boxes from `CONFIDENT_SCORE` up are the ground truth for the int8 graph's ranked boxes.
CONFIDENT_SCORE = 0.25
RANKED_SCORE = 0.05
MIN_BOX_COUNT = 16
MIN_AGREEMENT = 0.95  # as average precision at an IoU of 0.5
# Two runtimes then embed the same frame as near-duplicates, with a margin for other frames than these.
MAX_EMBEDDING_DISTANCE = NEAR_DUPLICATE_DISTANCE / 2

# Takes a graph's outputs, the input's height and a minimum score, and returns the boxes after NMS.
Decoder = Callable[[Mapping[str, np.ndarray], int, float], Detections]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Results:
    """One graph's results on the calibration frames, with one item per frame."""

    boxes: list[list[Box]]
    variances: list[dict[str, np.ndarray]]

    def compute_embeddings(self, gains: Mapping[str, np.ndarray]) -> np.ndarray:
        scaled = ({name: gains.get(name, 1) * frame[name] for name in frame} for frame in self.variances)
        vectors = project_features(np.array(list(map(decode_features, scaled))))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)

    def sum_variances(self, name: str) -> np.ndarray:
        return np.sum([frame[name] for frame in self.variances], axis=0).clip(1e-12)


def create_int8_graph(float_onnx: bytes, inputs: Sequence[np.ndarray], decode: Decoder) -> bytes:
    """Return the fastest quantization of `float_onnx` that agrees with it on `inputs`, or b"" if none does.

    `inputs` are the preprocessed frames.
    """
    from fal_models.inference import quantization  # imported late, since robots lack ONNX Runtime

    expected = _run_graph(float_onnx, "f32", inputs, decode)
    confident = [[box for box in boxes if box.score >= CONFIDENT_SCORE] for boxes in expected.boxes]
    if (box_count := sum(map(len, confident))) < MIN_BOX_COUNT:
        log.info("The model stays in float: its %d boxes are too few to verify int8.", box_count)
        return b""
    for keep_embedding_exact in (False, True):
        try:
            int8_onnx = quantization.quantize_graph(float_onnx, inputs, keep_embedding_exact)
            actual = _run_graph(int8_onnx, "int8", inputs, decode)
        except Exception as error:  # a custom layer or a full disk must not discard a trained model
            log.warning("The model stays in float: quantization failed: %s", error)
            return b""
        # Rounded weights change each channel's variance by a nearly constant factor, which a gain cancels.
        gains = {
            name: expected.sum_variances(name) / actual.sum_variances(name) for name in expected.variances[0]
        }
        distance = np.linalg.norm(
            actual.compute_embeddings(gains) - expected.compute_embeddings({}), axis=1
        ).max()
        agreement = _compute_agreement(actual.boxes, confident)
        log.info("int8 has a box agreement of %.3f, and an embedding error of %.3f.", agreement, distance)
        if agreement >= MIN_AGREEMENT and distance <= MAX_EMBEDDING_DISTANCE:
            return quantization.scale_outputs(int8_onnx, gains)
    log.info("The model stays in float: int8 changes its results.")
    return b""


def _run_graph(
    onnx: bytes, precision: Literal["f32", "int8"], inputs: Sequence[np.ndarray], decode: Decoder
) -> _Results:
    from fal_models.inference.openvino_runtime import OpenVinoRuntime

    runtime, results = OpenVinoRuntime(onnx, precision), _Results([], [])
    for pixels in inputs:
        with runtime(pixels) as outputs:
            results.boxes.append(decode(outputs, pixels.shape[1], RANKED_SCORE).to_boxes())
            results.variances.append(
                {name: values.copy() for name, values in outputs.items() if name.startswith(VARIANCE_PREFIX)}
            )
    return results


def _compute_agreement(predictions: list[list[Box]], ground_truth: list[list[Box]]) -> float:
    """Return the mean of the classes' average precisions, weighted by their numbers of boxes."""
    class_count = 1 + max(box.class_id for boxes in predictions + ground_truth for box in boxes)
    result = compute_map50(predictions, ground_truth, list(map(str, range(class_count))))
    return float(
        np.average(list(result.by_class.values()), weights=[result.support[n] for n in result.by_class])
    )
