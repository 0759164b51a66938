"""The learner for image classification."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from fal_core import uncertainty
from fal_core.annotations.labels import Category, LabelKind
from fal_core.checkpoint import Checkpoint
from fal_core.errors import InputError
from fal_core.task import RANDOM_SOURCE, Example, Output, TrainingRun
from fal_models import devices
from fal_models.backbones.pretrained import Backbone
from fal_models.families.classifier import batches, training
from fal_models.families.head_resizing import append_class_outputs
from fal_models.families.names import SMALL_CNN
from fal_models.inference.dropout import copy_with_dropout
from fal_models.state_dicts import add_key_prefix, compute_weights_digest, strip_key_prefix

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
FROZEN_PREFIX = "frozen:"  # before a backbone's name in `--model`
SMALL_CNN_IMAGE_SIZE, SMALL_CNN_MAX_IMAGE_SIZE = 28, 128
BACKBONE_PREFIX, TRAINED_PREFIX = "backbone.", "trained."
DROPOUT = 0.3
HIDDEN_WIDTH = 128


class Classifier:
    """A `Learner` that trains a small CNN, or two dense layers on a pretrained backbone."""

    label_kind: ClassVar[LabelKind] = "class"
    batch_size: ClassVar[int] = batches.BATCH_SIZE
    reference_steps: ClassVar[int] = 600
    has_dropout: ClassVar[bool] = True

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._device = devices.select_device()
        self.backbone = None
        if checkpoint.pretrained:
            self.backbone = Backbone.from_weights(
                checkpoint.architecture["backbone"],
                strip_key_prefix(BACKBONE_PREFIX, checkpoint.weights),
                is_frozen=checkpoint.architecture.get("frozen", False),
            )
        self.network = _build_network(checkpoint.architecture.get("width"), len(checkpoint.classes))
        self.network.load_state_dict(strip_key_prefix(TRAINED_PREFIX, checkpoint.weights))
        self.network.eval().to(self._device).to(memory_format=torch.channels_last)
        method = f"small CNN 1 at {checkpoint.image_size}"
        self.embedder = (
            self.backbone.version if self.backbone else compute_weights_digest(method, checkpoint.weights)
        )

    @staticmethod
    def create_checkpoint(
        classes: list[str] | None, image_size: int | None, source: str | None
    ) -> Checkpoint:
        """Return initial weights. `source` is "random", "small-cnn", or a backbone's name or directory.

        After `FROZEN_PREFIX`, it names a backbone that is never trained.
        """
        if classes is None or len(classes) < 2:
            raise InputError("classification needs two classes or more; name them with --classes")
        if source in (SMALL_CNN, RANDOM_SOURCE):
            if (image_size or 0) > SMALL_CNN_MAX_IMAGE_SIZE:
                raise InputError(
                    f"{SMALL_CNN}, the classifier with random weights, takes an image size of up to"
                    f" {SMALL_CNN_MAX_IMAGE_SIZE}, not {image_size}"
                )
            weights = add_key_prefix(TRAINED_PREFIX, _build_network(None, len(classes)).state_dict())
            return Checkpoint(
                weights, classes, image_size or SMALL_CNN_IMAGE_SIZE, pretrained=False, knows_classes=False
            )
        source = source or DEFAULT_BACKBONE
        backbone = Backbone.from_pretrained(source.removeprefix(FROZEN_PREFIX), image_size)
        width = backbone.embed_images([np.zeros((8, 8, 3), np.uint8)]).shape[1]
        weights = add_key_prefix(BACKBONE_PREFIX, backbone.state_dict())
        weights |= add_key_prefix(TRAINED_PREFIX, _build_network(width, len(classes)).state_dict())
        architecture = {
            "backbone": backbone.description,
            "width": width,
            "frozen": source.startswith(FROZEN_PREFIX),
        }
        return Checkpoint(weights, classes, backbone.description["side"], True, False, architecture)

    @staticmethod
    def resize_head(checkpoint: Checkpoint, class_count: int) -> dict[str, Tensor]:
        return append_class_outputs(checkpoint, r"trained\.(4|16)", class_count)

    @torch.no_grad()
    def predict(self, images: Sequence[np.ndarray], min_score: float, dropout_passes: int) -> list[Output]:
        inputs = self._prepare_inputs(images)
        hidden = self.network[:-1](inputs)
        probabilities = self.network[-1](hidden).softmax(dim=1).cpu().numpy()
        passes = [self._dropout_network(inputs).softmax(dim=1).cpu().numpy() for _ in range(dropout_passes)]
        sampled = np.stack(passes, axis=1)[:, :, None] if passes else [None] * len(images)
        features, hidden_rows = (inputs if self.backbone else hidden).cpu().numpy(), hidden.cpu().numpy()
        class_ids = probabilities.argmax(axis=1).tolist()
        uncertainties = uncertainty.compute_margin(probabilities).clip(0, 1).tolist()
        return [
            Output(
                Category(class_id, float(probabilities[index, class_id])),
                features[index],
                uncertainties[index],
                probabilities[[index]],
                hidden_rows[[index]],
                sampled[index],
            )
            for index, class_id in enumerate(class_ids)
        ]

    def train(self, examples: Sequence[Example], run: TrainingRun) -> dict[str, Tensor]:
        if not self.backbone:
            side = self._checkpoint.image_size
            weights = training.train_small_cnn(self.network, normalize_cnn_input, side, examples, run)
        elif self.backbone.is_frozen:
            weights = training.train_head(self.network, self.backbone, examples, run)
        else:
            return training.train_backbone(self.network, self.backbone, examples, run)
        return self._checkpoint.weights | add_key_prefix(TRAINED_PREFIX, weights)

    @functools.cached_property
    def _dropout_network(self) -> nn.Module:
        return copy_with_dropout(self.network)

    def _prepare_inputs(self, images: Sequence[np.ndarray]) -> Tensor:
        if self.backbone:
            return self.backbone.embed_images(images)
        resized = [devices.resize_to_square(image, self._checkpoint.image_size) for image in images]
        return normalize_cnn_input(devices.to_batch(resized, self._device))


def normalize_cnn_input(images: Tensor) -> Tensor:
    """Map `images` with values in [0, 1] to the small CNN's input range."""
    return images * 4 - 1


def _build_network(backbone_width: int | None, class_count: int) -> nn.Sequential:
    """Build two dense layers on backbone features, or on four convolutions if `backbone_width` is None."""
    layers: list[nn.Module] = []
    if backbone_width is None:
        for inputs, outputs, stride in [(3, 16, 2), (16, 32, 1), (32, 32, 2), (32, 32, 1)]:
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.ReLU(), nn.Dropout2d(DROPOUT)]
        layers += [nn.AdaptiveAvgPool2d(7), nn.Flatten(), nn.Linear(32 * 7 * 7, HIDDEN_WIDTH), nn.ReLU()]
    else:
        layers += [
            nn.LayerNorm(backbone_width),
            nn.Linear(backbone_width, HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Dropout(DROPOUT),
        ]
    return nn.Sequential(*layers, nn.Linear(HIDDEN_WIDTH, class_count))
