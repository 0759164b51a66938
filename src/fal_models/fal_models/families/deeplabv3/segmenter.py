"""The learner for semantic segmentation."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from fal_core import uncertainty
from fal_core.annotations.labels import IGNORE_INDEX, LabelKind, Mask
from fal_core.checkpoint import Checkpoint
from fal_core.errors import InputError
from fal_core.task import RANDOM_SOURCE, Example, Output, TrainingRun
from fal_models import devices
from fal_models.backbones.pretrained import Backbone
from fal_models.families.deeplabv3 import batches, network, training
from fal_models.families.head_resizing import append_class_outputs
from fal_models.inference.dropout import copy_with_dropout
from fal_models.state_dicts import compute_weights_digest, strip_key_prefix

DEFAULT_ENCODER = "timm/resnet34.a1_in1k"
RANDOM_ENCODER = {"architecture": "resnet34", "mean": [0.5] * 3, "std": [0.25] * 3}
DEFAULT_IMAGE_SIZE = 480
UNCERTAINTY_OFFSET = 0.09


class Segmenter:
    """A `Learner` on DeepLabV3+."""

    label_kind: ClassVar[LabelKind] = "mask"
    batch_size: ClassVar[int] = batches.BATCH_SIZE
    reference_steps: ClassVar[int] = 300
    has_dropout: ClassVar[bool] = True

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._device = devices.select_device()
        self._network = network.load_network(checkpoint)
        self._network.eval().to(self._device, memory_format=torch.channels_last)
        method = f"pooled encoder 1 at {checkpoint.image_size}"
        self.embedder = compute_weights_digest(method, strip_key_prefix("encoder.", checkpoint.weights))

    @staticmethod
    def create_checkpoint(
        classes: list[str] | None, image_size: int | None, source: str | None
    ) -> Checkpoint:
        """Return initial weights. `source` is "random", or a timm ResNet's hub name or directory."""
        if classes is None or not 2 <= len(classes) <= IGNORE_INDEX:
            raise InputError(f"segmentation needs from 2 to {IGNORE_INDEX} classes; name them with --classes")
        backbone = None if source == RANDOM_SOURCE else Backbone.from_pretrained(source or DEFAULT_ENCODER)
        encoder = backbone.description if backbone else RANDOM_ENCODER
        if "resne" not in encoder.get("architecture", ""):
            raise InputError(
                f"segmentation needs a ResNet in timm's format, such as {DEFAULT_ENCODER}, not {source}"
            )
        model = network.build_network(encoder, len(classes))
        if backbone:
            model.encoder.model.load_state_dict(backbone.state_dict())
        size = image_size or DEFAULT_IMAGE_SIZE
        return Checkpoint(model.state_dict(), classes, size, backbone is not None, False, encoder)

    @staticmethod
    def resize_head(checkpoint: Checkpoint, class_count: int) -> dict[str, Tensor]:
        return append_class_outputs(checkpoint, r"segmentation_head\.0", class_count)

    @torch.no_grad()
    def predict(self, images: Sequence[np.ndarray], min_score: float, dropout_passes: int) -> list[Output]:
        if len({image.shape for image in images}) > 1:  # padding to a common size would change the features
            return [output for image in images for output in self.predict([image], min_score, dropout_passes)]
        resized = [
            devices.resize_image(image, self._checkpoint.image_size, cv2.INTER_AREA) for image in images
        ]
        height, width = resized[0].shape[:2]
        batch = devices.to_batch(resized, self._device, network.ENCODER_STRIDE)
        output_layer = self._network.segmentation_head[0]

        def flatten_cells(maps: Tensor) -> Tensor:
            rows, columns = (-(-side // network.DECODER_STRIDE) for side in (height, width))
            return maps[:, :, :rows, :columns].permute(0, 2, 3, 1).flatten(1, 2).float().contiguous()

        with devices.use_mixed_precision(self._device):
            fine, coarse, features = network.run_encoder(self._network, batch, self._checkpoint.architecture)
            hidden = network.run_decoder(self._network.decoder, fine, coarse)
            logits = output_layer(hidden)
            passes = [
                flatten_cells(output_layer(network.run_decoder(self._dropout_decoder, fine, coarse)))
                for _ in range(dropout_passes)
            ]
        sampled = torch.stack(passes, dim=1).softmax(dim=3).cpu().numpy() if passes else [None] * len(images)
        masks = network.upsample_logits(logits.float(), height, width).argmax(dim=1).byte().cpu().numpy()
        probabilities = flatten_cells(logits).softmax(dim=2).cpu().numpy()
        hidden_rows = flatten_cells(hidden).cpu().numpy()
        return [
            Output(
                Mask(masks[index]).resize(*image.shape[1::-1]),
                features[index].cpu().numpy(),
                _compute_uncertainty(probabilities[index]),
                probabilities[index],
                hidden_rows[index],
                sampled[index],
            )
            for index, image in enumerate(images)
        ]

    def train(self, examples: Sequence[Example], run: TrainingRun) -> dict[str, Tensor]:
        return training.train(self._network, self._checkpoint, examples, run)

    @functools.cached_property
    def _dropout_decoder(self) -> nn.Module:
        return copy_with_dropout(self._network.decoder)


def _compute_uncertainty(probabilities: np.ndarray) -> float:
    """Return the square root of the offset mean margin, since a frame's value is its squared uncertainty.

    The offset and the root flatten the differences between frames, which selects better frames.
    """
    mean_margin = uncertainty.aggregate_scores(uncertainty.compute_margin(probabilities), "mean", "mask")
    return min(1.0, UNCERTAINTY_OFFSET + mean_margin) ** 0.5
