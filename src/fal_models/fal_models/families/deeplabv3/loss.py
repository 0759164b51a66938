"""The segmentation loss: class-weighted cross-entropy and Dice, over the classes that each label covers."""

import torch
from torch import Tensor

from fal_core.annotations.labels import IGNORE_INDEX

DICE_WEIGHT = 1.0
DICE_SMOOTHING = 10.0  # in cells; bounds the gradient of a class that is barely visible
MIN_TEACHER_PROBABILITY = 0.5
MAX_PROBABILITY = 0.999
EXCLUDED_LOGIT = -1e4


def add_teacher_labels(masks: Tensor, teacher_logits: Tensor, is_covered: Tensor) -> Tensor:
    """Return (N, H, W) `masks`, relabeled where the previous model predicts an uncovered class."""
    probabilities, class_ids = (teacher_logits.softmax(dim=1) * ~is_covered[:, :, None, None]).max(dim=1)
    return torch.where(probabilities > MIN_TEACHER_PROBABILITY, class_ids, masks)


def compute_losses(
    logits: Tensor, masks: Tensor, is_covered: Tensor, class_weights: Tensor, uncovered_weights: Tensor
) -> Tensor:
    """Return each crop's mean cross-entropy, plus the Dice loss of the batch.

    A pixel may belong to a class that its label does not cover. Such a class is therefore excluded from the
    softmax, and its probability is penalized separately, with its weight in `uncovered_weights`.

    Args:
        logits: (N, classes, H, W).
        masks: (N, H, W) class ids, or `IGNORE_INDEX`.
        is_covered: (N, classes).
    """
    is_target = masks[:, None] == torch.arange(logits.shape[1], device=logits.device)[:, None, None]
    is_labeled = (masks != IGNORE_INDEX)[:, None]
    is_excluded = is_labeled & ~(is_covered[:, :, None, None] | is_target)
    penalties = -torch.log1p(-MAX_PROBABILITY * logits.softmax(dim=1)) * is_excluded
    log_probabilities = logits.masked_fill(is_excluded, EXCLUDED_LOGIT).log_softmax(dim=1)
    # The previous model's labels get no extra weight, which would enlarge their regions in every run.
    weights = torch.where(is_covered, class_weights, class_weights.min())
    cross_entropies = -((log_probabilities * is_target).sum(dim=(2, 3)) * weights).sum(dim=1)
    cross_entropies = cross_entropies + penalties.sum(dim=(2, 3)) @ uncovered_weights
    probabilities = log_probabilities.exp() * is_labeled
    intersections, predicted_areas, areas = (
        (values.sum(dim=(2, 3)) * is_covered).sum(dim=0)
        for values in (probabilities * is_target, probabilities, is_target)
    )
    dice_losses = 1 - (2 * intersections + DICE_SMOOTHING) / (predicted_areas + areas + DICE_SMOOTHING)
    dice_loss = (dice_losses * (areas > 0)).sum() / (areas > 0).sum().clamp(min=1)
    return cross_entropies / is_labeled.sum(dim=(1, 2, 3)).clamp(min=1) + DICE_WEIGHT * dice_loss
