"""Builds DeepLabV3+ and runs its parts, for prediction, training and export."""

from typing import Any

import torch
from segmentation_models_pytorch import DeepLabV3Plus
from torch import Tensor, nn

from fal_core.checkpoint import Checkpoint
from fal_models import devices

ENCODER_STRIDE = 16
DECODER_STRIDE = 4
DECODER_WIDTH = 128


def build_network(encoder: dict[str, Any], class_count: int) -> DeepLabV3Plus:
    return DeepLabV3Plus(
        f"tu-{encoder['architecture']}",
        encoder_weights=None,
        decoder_channels=DECODER_WIDTH,
        decoder_atrous_rates=(6, 12, 18),
        classes=class_count,
    )


def load_network(checkpoint: Checkpoint) -> DeepLabV3Plus:
    """Build the network of `checkpoint`, sharing its weight tensors."""
    with torch.device("meta"):  # skips random initialization, since the weights are loaded next
        network = build_network(checkpoint.architecture, len(checkpoint.classes))
    network.load_state_dict(checkpoint.weights, assign=True)
    return network


def run_encoder(network: DeepLabV3Plus, images: Tensor, encoder: dict[str, Any]) -> list[Tensor]:
    """Return the fine and coarse feature maps, and the (N, D) pooled features, of RGB `images` in [0, 1]."""
    maps = network.encoder(devices.standardize_channels(images, encoder["mean"], encoder["std"]))
    pooled = [level.detach().float().mean(dim=(2, 3)) for level in maps[3:]]
    return [maps[2], maps[-1], devices.concatenate_normalized(pooled)]


def run_decoder(decoder: nn.Module, fine: Tensor, coarse: Tensor) -> Tensor:
    return decoder([None, None, fine, None, None, coarse])  # one entry per encoder level


def compute_logits(network: DeepLabV3Plus, fine: Tensor, coarse: Tensor) -> Tensor:
    """Return the float32 logits at `DECODER_STRIDE`."""
    return network.segmentation_head[0](run_decoder(network.decoder, fine, coarse)).float()


def upsample_logits(logits: Tensor, height: int, width: int) -> Tensor:
    """Upsample the decoder's `logits` to one per pixel, and crop the padding beyond `height` and `width`."""
    upsampled = nn.functional.interpolate(logits, scale_factor=DECODER_STRIDE, mode="bilinear")
    return upsampled[:, :, :height, :width]
