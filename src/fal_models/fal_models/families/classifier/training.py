"""Trains a classifier: the small CNN, or dense layers together with their pretrained backbone."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from fal_core.annotations.labels import Category
from fal_core.task import Example, TrainingRun
from fal_models import devices
from fal_models.backbones.pretrained import Backbone, BackboneModule, compute_weight_scale
from fal_models.families.classifier.batches import BATCH_SIZE, BatchSampler, draw_indices
from fal_models.training import augmentation, trainer

LEARNING_RATE = 3e-3
# Times the scale of the backbone's weights. Transformers need a lower rate than CNNs with batch norms.
RELATIVE_BATCH_NORM_RATE, RELATIVE_RATE = 4e-4, 2e-4
LABEL_SMOOTHING = 0.05  # gives the loss a positive minimum, which the relative convergence test needs
HEAD_ONLY_FRACTION, MAX_HEAD_ONLY_STEPS = 0.2, 50
MAX_CPU_FLOPS = 15e9  # of the backbone's forward pass in one step
MIN_AUGMENTED_FRAMES = 4


def train_small_cnn(
    initial: nn.Sequential,
    normalize: Callable[[Tensor], Tensor],
    side: int,
    examples: Sequence[Example],
    run: TrainingRun,
) -> dict[str, Tensor]:
    """Train a copy of `initial` on inputs of `side` pixels, and return its averaged weights."""
    device = devices.select_device()
    network, class_ids = copy.deepcopy(initial).train(), _get_class_ids(examples, device)
    sampler = BatchSampler(examples, side, device)

    def compute_loss(batch: dict[str, Tensor]) -> trainer.BatchLoss:
        images, _ = augmentation.render_mosaics(sampler.frames, batch)
        with devices.use_mixed_precision(device):
            hidden = network[:-1](normalize(images)).float()
        return trainer.BatchLoss(_compute_losses(network[-1](hidden), class_ids[batch["augmented"]]), hidden)

    create_batch = functools.partial(sampler.create_batch, count=BATCH_SIZE)
    return trainer.fit(network, create_batch, compute_loss, LEARNING_RATE, run)


def train_head(
    initial: nn.Sequential, backbone: Backbone, examples: Sequence[Example], run: TrainingRun
) -> dict[str, Tensor]:
    """Train a copy of `initial` on the features of a frozen `backbone`, and return its averaged weights."""
    head, features = copy.deepcopy(initial).train(), _embed_examples(backbone, examples)
    class_ids = _get_class_ids(examples, features.device)

    def create_batch(step: int, rng: np.random.Generator) -> trainer.Batch:
        return {"stored": draw_indices(len(examples), BATCH_SIZE, rng)}

    def compute_loss(batch: dict[str, Tensor]) -> trainer.BatchLoss:
        inputs = features[batch["stored"]]
        return trainer.BatchLoss(_compute_losses(head(inputs), class_ids[batch["stored"]]), inputs)

    return trainer.fit(head, create_batch, compute_loss, LEARNING_RATE, run)


def train_backbone(
    initial: nn.Sequential, backbone: Backbone, examples: Sequence[Example], run: TrainingRun
) -> dict[str, Tensor]:
    """Train copies of `backbone` and the head `initial`. Return weights under `backbone` and `trained`.

    The first steps train only the head, whose initial gradients would distort the features. On a CPU, only
    part of each later batch may pass through the backbone, and the other frames train the head with their
    most recent features.
    """
    device = devices.select_device()
    head, features = copy.deepcopy(initial).train(), _embed_examples(backbone, examples)
    # Evaluation mode keeps the batch norm statistics, which a few frames cannot estimate.
    module = copy.deepcopy(backbone.module).requires_grad_()
    class_ids, side = _get_class_ids(examples, device), backbone.description["side"]
    sampler = BatchSampler(examples, side, device)
    augmented_count = BATCH_SIZE if device.type == "cuda" else _count_affordable_frames(backbone.module, side)
    head_only_steps = min(MAX_HEAD_ONLY_STEPS, int(HEAD_ONLY_FRACTION * run.steps))

    def create_batch(step: int, rng: np.random.Generator) -> trainer.Batch:
        if step < head_only_steps:
            return {"stored": draw_indices(len(examples), BATCH_SIZE, rng)}
        stored = draw_indices(len(examples), BATCH_SIZE - augmented_count, rng)
        return sampler.create_batch(step, rng, augmented_count) | {"stored": stored}

    def compute_loss(batch: dict[str, Tensor]) -> trainer.BatchLoss:
        indices = batch["stored"]
        inputs = features[indices]
        if "augmented" in batch:
            images, _ = augmentation.render_mosaics(sampler.frames, batch)
            with devices.use_mixed_precision(device):
                new_features = module(images)
            features.index_copy_(0, batch["augmented"], new_features.detach())
            indices, inputs = torch.cat([indices, batch["augmented"]]), torch.cat([inputs, new_features])
        return trainer.BatchLoss(_compute_losses(head(inputs), class_ids[indices]), inputs)

    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
    rate = (RELATIVE_BATCH_NORM_RATE if has_batch_norm else RELATIVE_RATE) * compute_weight_scale(module)
    rate *= (augmented_count / BATCH_SIZE) ** 0.5  # fewer frames give a noisier gradient
    network = nn.ModuleDict({"backbone": module.network, "trained": head})
    return trainer.fit(
        network, create_batch, compute_loss, LEARNING_RATE, run, {module: rate / LEARNING_RATE}
    )


def _get_class_ids(examples: Sequence[Example], device: torch.device) -> Tensor:
    return torch.tensor([cast(Category, example.label).class_id for example in examples], device=device)


def _compute_losses(logits: Tensor, class_ids: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits, class_ids, reduction="none", label_smoothing=LABEL_SMOOTHING)


def _embed_examples(backbone: Backbone, examples: Sequence[Example]) -> Tensor:
    chunks = (examples[start : start + BATCH_SIZE] for start in range(0, len(examples), BATCH_SIZE))
    return torch.cat([backbone.embed_images([example.read() for example in chunk]) for chunk in chunks])


def _count_affordable_frames(module: BackboneModule, side: int) -> int:
    """Return the number of frames of `side` pixels that pass through `module` in a step on a CPU."""
    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(1, 3, side, side))
    return int(np.clip(MAX_CPU_FLOPS / counter.get_total_flops(), MIN_AUGMENTED_FRAMES, BATCH_SIZE))
