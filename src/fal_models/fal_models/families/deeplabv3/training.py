"""Trains a segmenter's encoder and decoder, with the previous model as the teacher of uncovered classes."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from segmentation_models_pytorch import DeepLabV3Plus
from torch import Tensor

from fal_core.checkpoint import Checkpoint
from fal_core.task import Example, TrainingRun
from fal_models import devices
from fal_models.backbones.pretrained import compute_weight_scale
from fal_models.families.deeplabv3 import loss, network
from fal_models.families.deeplabv3.batches import BATCH_SIZE, BatchSampler
from fal_models.families.deeplabv3.replay import ReplayBuffer
from fal_models.training import augmentation, trainer

LEARNING_RATE, SCRATCH_LEARNING_RATE = 1.2e-2, 4e-3
RELATIVE_ENCODER_RATE = 1.5e-3  # times the scale of a pretrained encoder's weights
MAX_CPU_PIXELS = 256**2  # that pass through a pretrained encoder in one step, unless one crop has more
MAX_REPLAY_CAPACITY = 64  # in crops
FILL_CROP_COUNT = 4  # in each step until the replay buffer is full; these train only the decoder


def train(
    initial: DeepLabV3Plus, checkpoint: Checkpoint, examples: Sequence[Example], run: TrainingRun
) -> dict[str, Tensor]:
    """Train a copy of `initial`, the network of `checkpoint`, and return the averaged weights.

    A crop costs the encoder about ten times as much as the decoder. On a CPU, only part of a batch therefore
    passes through a pretrained encoder, and the rest are recent crops' features from a replay buffer.
    """
    device = devices.select_device()
    sampler = BatchSampler(examples, checkpoint, device)
    model, new_count = copy.deepcopy(initial).train(), BATCH_SIZE
    if checkpoint.pretrained:
        model.encoder.eval()  # keeps the batch norm statistics, which a few crops cannot estimate
        if device.type == "cpu":
            new_count = max(1, MAX_CPU_PIXELS // sampler.side**2)
    replay = ReplayBuffer(int(np.clip(run.steps // 2, BATCH_SIZE, MAX_REPLAY_CAPACITY)))

    def create_batch(step: int, rng: np.random.Generator) -> trainer.Batch:
        if new_count >= BATCH_SIZE:
            return sampler.create_batch(step, rng, BATCH_SIZE)
        count, flags = (new_count, {}) if replay.is_full else (FILL_CROP_COUNT, {"decoder_only": np.empty(0)})
        rows = replay.draw_rows(count, BATCH_SIZE - count, rng)
        return sampler.create_batch(step, rng, count) | rows | flags

    def encode_crops(batch: dict[str, Tensor]) -> list[Tensor]:
        """Return the crops' fine and coarse feature maps, pooled features, masks and covered classes."""
        images, _ = augmentation.render_mosaics(sampler.frames, batch)
        # Each decoder cell is supervised by the pixel at its center, which avoids upsampling the logits.
        cell_centers = batch["pixel_centers"].view(-1, network.DECODER_STRIDE).mean(dim=1)
        _, masks = augmentation.render_mosaics(sampler.frames, batch | {"pixel_centers": cell_centers})
        with devices.use_mixed_precision(device):
            with torch.set_grad_enabled("decoder_only" not in batch):
                fine, coarse, features = network.run_encoder(model, images, checkpoint.architecture)
            if sampler.has_uncovered_classes and checkpoint.knows_classes:
                with torch.no_grad():
                    maps = network.run_encoder(initial, images, checkpoint.architecture)[:2]
                    logits = network.compute_logits(initial, *maps)
                masks = loss.add_teacher_labels(masks, logits, batch["is_covered"])
        return [fine, coarse, features, masks, batch["is_covered"]]

    def compute_loss(batch: dict[str, Tensor]) -> trainer.BatchLoss:
        crops = encode_crops(batch)
        fine, coarse, features, masks, is_covered = (
            crops if new_count >= BATCH_SIZE else replay.exchange_rows(crops, batch)
        )
        with devices.use_mixed_precision(device):
            logits = network.compute_logits(model, fine, coarse)
        weights = batch["class_weights"], batch["uncovered_weights"]
        return trainer.BatchLoss(loss.compute_losses(logits, masks, is_covered, *weights), features)

    if not checkpoint.pretrained:
        return trainer.fit(model, create_batch, compute_loss, SCRATCH_LEARNING_RATE, run)
    multipliers = {model.encoder: RELATIVE_ENCODER_RATE * compute_weight_scale(model.encoder) / LEARNING_RATE}
    return trainer.fit(model, create_batch, compute_loss, LEARNING_RATE, run, multipliers)
