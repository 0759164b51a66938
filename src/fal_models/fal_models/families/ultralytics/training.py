"""Trains all layers of a detector, with the previous model as the teacher of uncovered classes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from ultralytics.nn.tasks import DetectionModel

from fal_core.annotations.labels import get_class_ids
from fal_core.checkpoint import Checkpoint
from fal_core.task import Example, TrainingRun
from fal_models import devices
from fal_models.families.ultralytics import batch_norms, heads, loss, network
from fal_models.families.ultralytics.batches import BatchSampler
from fal_models.families.ultralytics.new_classes import initialize_new_classes
from fal_models.training import augmentation, trainer
from fal_models.training.gradients import upload_batch

LEARNING_RATE, SCRATCH_LEARNING_RATE = 7e-4, 4e-3
CLASS_RATE_MULTIPLIER = 20
BATCH_NORM_MOMENTUM = 0.1  # ultralytics' 0.03 adapts too slowly for short runs
PROBE_BATCH_COUNT = 8


def train(checkpoint: Checkpoint, examples: Sequence[Example], run: TrainingRun) -> dict[str, Tensor]:
    """Train from `checkpoint`, and return the averaged weights."""
    device = devices.select_device()
    sampler = BatchSampler(examples, checkpoint, device)

    def iter_probe_batches() -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
        rng = np.random.default_rng(run.seed)
        for _ in range(PROBE_BATCH_COUNT):
            batch = upload_batch(sampler.create_batch(0, rng), device)
            yield augmentation.render_mosaics(sampler.frames, batch)[0], batch

    model = _load_network(initialize_new_classes(checkpoint, iter_probe_batches(), device), device).train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = BATCH_NORM_MOMENTUM
    if checkpoint.pretrained:
        batch_norms.initialize_statistics(model, next(iter_probe_batches())[0])
    taught_ids = {class_id for example in examples for class_id in get_class_ids(example.label)}
    is_taught = torch.tensor([index in taught_ids for index in range(len(checkpoint.classes))], device=device)
    has_partial_labels = any(example.covered_class_ids is not None for example in examples)
    teacher = None
    if checkpoint.knows_classes and (has_partial_labels or not is_taught.all()):
        teacher = _load_network(checkpoint, device).eval().requires_grad_(False)

    def compute_loss(batch: dict[str, Tensor]) -> trainer.BatchLoss:
        images, _ = augmentation.render_mosaics(sampler.frames, batch)
        features, outputs = heads.run_network(model, images)
        previous = heads.run_network(teacher, images)[1] if teacher else None
        anchors = heads.create_anchors(model, images)
        is_covered = batch["is_covered"][augmentation.get_tile_indices(batch, anchors.centers)]
        targets = loss.Targets(batch["boxes"], batch["class_ids"], is_covered, is_taught)
        losses = loss.compute_losses(outputs, previous, anchors, targets)
        if not run.on_loss:
            return trainer.BatchLoss(losses)
        variances = network.compute_channel_variances(network.get_embedded_features(model, features))
        return trainer.BatchLoss(losses, devices.concatenate_normalized(variances))

    # The high rate would erase what only the teacher can restore.
    if not (checkpoint.pretrained or (teacher and has_partial_labels)):
        return trainer.fit(model, sampler.create_batch, compute_loss, SCRATCH_LEARNING_RATE, run)
    multipliers = {
        branch[-1]: CLASS_RATE_MULTIPLIER
        for _, class_branches in heads.get_head_branches(model)
        for branch in class_branches
    }
    return trainer.fit(model, sampler.create_batch, compute_loss, LEARNING_RATE, run, multipliers)


def _load_network(checkpoint: Checkpoint, device: torch.device) -> DetectionModel:
    return network.load_network(checkpoint).to(device, memory_format=torch.channels_last)
