"""Exports a classifier, including its backbone and input normalization."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from fal_core.checkpoint import Checkpoint
from fal_models.families.classifier.classifier import Classifier, normalize_cnn_input
from fal_models.families.exporting import ExportFormat, FrameSizes
from fal_models.families.tracing import export_traced_module

RESIZE_RULE = (
    "Stretch the frame to image_size x image_size, without cropping: with cv2.INTER_AREA if both sides are at"
    " least image_size, otherwise with cv2.INTER_LINEAR."
)


def export_classifier(checkpoint: Checkpoint, file_format: ExportFormat, frame_sizes: FrameSizes) -> bytes:
    """Return a graph from (N, 3, `image_size`, `image_size`) images to (N, classes) probabilities."""
    module = _ExportedClassifier(Classifier(checkpoint))
    return export_traced_module(module, checkpoint, file_format, RESIZE_RULE, {0: "batch"})


class _ExportedClassifier(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.backbone = classifier.backbone.module if classifier.backbone else None
        self.network = classifier.network

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(images) if self.backbone else normalize_cnn_input(images)
        for layer in self.network:
            if isinstance(layer, nn.AdaptiveAvgPool2d):
                features = _compute_adaptive_pool(features, cast(int, layer.output_size))
            else:
                features = layer(features)
        return features.softmax(dim=1)


def _compute_adaptive_pool(maps: Tensor, output_side: int) -> Tensor:
    """Pool square `maps` by matrix products: ONNX's pooling needs `output_side` to divide their side."""
    side = int(maps.shape[-1])
    weights = np.zeros((output_side, side), np.float32)
    for index, row in enumerate(weights):
        start, end = index * side // output_side, math.ceil((index + 1) * side / output_side)
        row[start:end] = 1 / (end - start)
    matrix = torch.from_numpy(weights)
    return matrix @ maps @ matrix.T
