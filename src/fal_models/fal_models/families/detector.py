"""The learner for object detection. With a graph and no GPU, it predicts without torch."""

import dataclasses
import math
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fal_core import uncertainty
from fal_core.annotations.boxes import clip_boxes
from fal_core.annotations.detections import Detections
from fal_core.annotations.labels import LabelKind
from fal_core.checkpoint import Checkpoint
from fal_core.task import Example, Output, TrainingRun
from fal_models.inference import calibration, decoding, runtimes
from fal_models.inference.graph import Graph
from fal_models.inference.preprocessing import DetectorInput, prepare_input
from fal_models.state_dicts import compute_weights_digest

if TYPE_CHECKING:
    from torch import Tensor

UNCERTAINTY_MIN_SCORE = 0.05  # boxes with a lower confidence do not contribute to uncertainty
# The total box entropy at which a frame's value is 0.5. It is far above that of a typical frame, so the value
# is nearly linear in entropy.
HALF_SATURATION_BITS = 20
NMS_IOU = 0.7  # ultralytics' default, like `MAX_BOXES`
MAX_BOXES = 300
# A model file of format 2 has no architecture. Its detector was trained and validated with these values.
FORMAT_2_STRIDE = 32
FORMAT_2_NMS_IOU = 0.6


class Detector:
    """A `Learner` on an ultralytics network. One forward pass gives boxes, features and uncertainty."""

    label_kind: ClassVar[LabelKind] = "boxes"
    batch_size: ClassVar[int] = 8
    reference_steps: ClassVar[int] = 3000
    has_dropout: ClassVar[bool] = False

    def __init__(self, checkpoint: Checkpoint, graph: Graph | None = None) -> None:
        """`graph` must be that of `checkpoint`. Without one, it is exported when it is first needed."""
        self._checkpoint, self._graph = checkpoint, graph
        self._runtime: runtimes.Runtime | None = None
        self._lock = threading.RLock()
        self.uses_letterbox = checkpoint.architecture.get("letterbox", False)
        self.stride = checkpoint.architecture.get("stride", FORMAT_2_STRIDE)
        counts = 1 + np.array(checkpoint.box_counts or [0] * len(checkpoint.classes))
        self._class_weights = counts.mean() / counts
        self.embedder = graph.embedder if graph else self._compute_embedder()

    @staticmethod
    def create_checkpoint(
        classes: list[str] | None, image_size: int | None, source: str | None
    ) -> Checkpoint:
        from fal_models.families.ultralytics import weights

        return weights.create_checkpoint(classes, image_size, source)

    @staticmethod
    def resize_head(checkpoint: Checkpoint, class_count: int) -> dict[str, "Tensor"]:
        from fal_models.families.head_resizing import append_class_outputs
        from fal_models.families.ultralytics.network import CLASS_LAYER_PATTERN

        return append_class_outputs(checkpoint, CLASS_LAYER_PATTERN, class_count)

    @property
    def graph(self) -> Graph:
        with self._lock:
            if self._graph is None:
                from fal_models.families.ultralytics.inference_network import InferenceNetwork

                self._graph = Graph(self.embedder, InferenceNetwork(self._checkpoint).to_onnx())
            return self._graph

    @property
    def runtime(self) -> runtimes.Runtime:
        if self._runtime is None:
            with self._lock:
                self._runtime = self._runtime or self._create_runtime()
        return self._runtime

    def discard_graph(self) -> None:
        """Create the runtime, which has its own copy of the graph, and free the serialized one."""
        self._runtime, self._graph = self.runtime, None

    def calibrate(self, images: Sequence[np.ndarray]) -> "Detector":
        """Return this detector with an int8 graph, if one agrees with the float graph on `images`."""
        inputs = [self._prepare_input(image).pixels for image in images]
        int8_onnx = calibration.create_int8_graph(self.graph.float_onnx, inputs, self._decode_boxes)
        graph = dataclasses.replace(self.graph, int8_onnx=int8_onnx, calibration_frames=len(inputs))
        return type(self)(self._checkpoint, graph)

    def predict(self, images: Sequence[np.ndarray], min_score: float, dropout_passes: int) -> list[Output]:
        return [self._compute_output(image, min_score) for image in images]

    def train(self, examples: Sequence[Example], run: TrainingRun) -> dict[str, "Tensor"]:
        from fal_models.families.ultralytics import training

        return training.train(self._checkpoint, examples, run)

    def _compute_embedder(self) -> str:
        from fal_models.families.ultralytics.network import get_backbone_weights

        method = f"backbone variances {2 if self.uses_letterbox else 1} at {self._checkpoint.image_size}"
        return compute_weights_digest(method, get_backbone_weights(self._checkpoint))

    def _create_runtime(self) -> runtimes.Runtime:
        if not runtimes.has_cuda():
            return runtimes.create_cpu_runtime(self.graph)
        from fal_models.families.ultralytics.inference_network import InferenceNetwork
        from fal_models.inference.nvidia.runtime import create_nvidia_runtime

        return create_nvidia_runtime(InferenceNetwork(self._checkpoint), self.graph.float_onnx)

    def _prepare_input(self, image: np.ndarray) -> DetectorInput:
        return prepare_input(image, self._checkpoint.image_size, self.stride, self.uses_letterbox)

    def _decode_boxes(
        self, outputs: Mapping[str, np.ndarray], input_height: int, min_score: float
    ) -> Detections:
        candidates = decoding.decode_detections(outputs, input_height, min_score)
        return candidates.suppress_overlaps(NMS_IOU if self.uses_letterbox else FORMAT_2_NMS_IOU, MAX_BOXES)

    def _compute_output(self, image: np.ndarray, min_score: float) -> Output:
        prepared = self._prepare_input(image)
        with self.runtime(prepared.pixels) as outputs:
            features = decoding.decode_features(outputs)
            detections = self._decode_boxes(
                outputs, prepared.pixels.shape[1], min(min_score, UNCERTAINTY_MIN_SCORE)
            )
        published = detections[detections.scores >= min_score]
        published = dataclasses.replace(published, corners=prepared.to_source_pixels(published.corners))
        boxes = clip_boxes(published.to_boxes(), image.shape[1], image.shape[0])

        candidates = detections[detections.scores >= UNCERTAINTY_MIN_SCORE]
        confidence = candidates.scores[:, None].astype(np.float64)
        # The last class is the background.
        probabilities = np.hstack([candidates.class_scores, 1 - confidence])
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        entropies = uncertainty.compute_entropy(np.hstack([confidence, 1 - confidence]))
        # mAP weights all classes equally, so a box of a rare class gets a higher weight.
        total_bits = entropies @ self._class_weights[candidates.class_ids]
        # A frame's value is its squared uncertainty, hence the root.
        frame_uncertainty = math.sqrt(max(0.0, total_bits) / (total_bits + HALF_SATURATION_BITS))
        return Output(boxes, features, frame_uncertainty, probabilities, candidates.hidden)
