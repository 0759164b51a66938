"""The detection loss: task-aligned assignment (Feng et al., 2021), CIoU and distribution focal loss.

Unlike ultralytics' loss, it has fixed shapes, so that it can be captured, and it has targets for the classes
that a label does not cover.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fal_models.families.ultralytics.heads import Anchors, HeadOutputs

ANCHORS_PER_BOX = 10
BOX_WEIGHT = 7.5
CLASS_WEIGHT = 1.0
DISTRIBUTION_WEIGHT = 1.5
IOU_EXPONENT = 6
MIN_CANDIDATE_SIDE = 16  # in pixels; a smaller box could contain no anchor
# The previous model may not know a class that other labels teach, so its low scores count less.
# The weight also falls with the square of 1 - score, since a confident detection is probably an object.
UNCOVERED_NEGATIVE_WEIGHT = 0.5
DISTILLATION_TEMPERATURE = 1.5  # so that low scores, which rank a hard class's boxes, are preserved too
DISTILLATION_WEIGHT = 8.0
MAX_ABSENT_LOGIT = -5.0
EPSILON = 1e-7


class Targets(NamedTuple):
    boxes: Tensor  # (N, M, 4), in pixels
    class_ids: Tensor  # (N, M), with -1 for padding
    is_covered: Tensor  # (N, A, classes): whether the label at each anchor covers each class
    is_taught: Tensor  # (classes,): whether any training label has an object of the class


def compute_losses(
    outputs: list[HeadOutputs], previous: list[HeadOutputs] | None, anchors: Anchors, targets: Targets
) -> Tensor:
    """Return the (N,) losses, summed over the one-to-many head and any one-to-one head.

    `previous` has the previous model's outputs, which are the targets of uncovered classes and of those that
    no label teaches. Without it, those targets are 0.
    """
    losses = [
        _compute_head_losses(head, previous[index] if previous else None, anchors, targets, top_k)
        for index, (head, top_k) in enumerate(zip(outputs, (ANCHORS_PER_BOX, 1), strict=False))
    ]
    return torch.stack(losses).sum(0)


def _compute_head_losses(
    outputs: HeadOutputs, previous: HeadOutputs | None, anchors: Anchors, targets: Targets, top_k: int
) -> Tensor:
    predicted = outputs.decode_boxes(anchors)
    with torch.no_grad():
        scores = outputs.logits.sigmoid()
        box_indices, weights = assign_anchors(
            predicted, scores, anchors, targets.boxes, targets.class_ids, top_k
        )
        class_ids = targets.class_ids.gather(1, box_indices)
        class_targets = torch.zeros_like(scores).scatter_(
            2, class_ids.clamp(min=0)[..., None], weights[..., None]
        )
        is_assigned = weights[..., None] > 0
        boxes = targets.boxes.gather(1, box_indices[..., None].expand(-1, -1, 4))
        boxes = torch.where(is_assigned, boxes, previous.decode_boxes(anchors) if previous else predicted)
        distance_targets = _encode_distances(boxes, anchors, outputs.distances.shape[3])
        if previous:
            kept_scores = previous.logits.sigmoid() * ~targets.is_covered
            class_targets = class_targets.maximum(kept_scores)
            weights = torch.where(is_assigned[..., 0], weights, kept_scores.amax(2))
            if previous.distances.shape[3] > 1:
                distance_targets = torch.where(
                    is_assigned[..., None], distance_targets, previous.distances.softmax(3)
                )
        is_weak = ~targets.is_covered & targets.is_taught & (scores > class_targets)
        class_weights = torch.where(is_weak, UNCOVERED_NEGATIVE_WEIGHT * (1 - scores).square(), 1.0)
    class_losses = functional.binary_cross_entropy_with_logits(
        outputs.logits, class_targets, class_weights, reduction="none"
    )
    if previous:
        distilled = _compute_distillation_losses(outputs.logits, previous.logits, targets.is_covered)
        class_losses = torch.where(targets.is_taught, class_losses, distilled)
    if outputs.distances.shape[3] > 1:
        distance_losses = -(outputs.distances.log_softmax(3) * distance_targets).sum(3).mean(2)
    else:  # relative to the image's side, as in ultralytics
        errors = (outputs.distances - distance_targets)[..., 0].abs().mean(2)
        distance_losses = errors * anchors.strides[:, 0] / anchors.centers.max()
    box_losses = (
        BOX_WEIGHT * (1 - compute_complete_iou(predicted, boxes)) + DISTRIBUTION_WEIGHT * distance_losses
    )
    totals = CLASS_WEIGHT * class_losses.sum((1, 2)) + (box_losses * weights).sum(1)
    return totals * len(totals) / weights.sum().clamp(min=1)


def _compute_distillation_losses(logits: Tensor, previous_logits: Tensor, is_covered: Tensor) -> Tensor:
    """Return the KL divergence from the previous model's softened scores (Hinton et al., 2015).

    A covered class without objects has a low target instead of 0, toward which its bias would fall forever.
    """
    target_logits = torch.where(is_covered, previous_logits.clamp(max=MAX_ABSENT_LOGIT), previous_logits)
    target_scores = (target_logits / DISTILLATION_TEMPERATURE).sigmoid()
    cross_entropy, entropy = (
        functional.binary_cross_entropy_with_logits(
            values / DISTILLATION_TEMPERATURE, target_scores, reduction="none"
        )
        for values in (logits, target_logits)
    )
    return DISTILLATION_WEIGHT * (cross_entropy - entropy)


def assign_anchors(
    predicted: Tensor, scores: Tensor, anchors: Anchors, boxes: Tensor, class_ids: Tensor, top_k: int
) -> tuple[Tensor, Tensor]:
    """Return each anchor's box index and target score, both (N, A). An unassigned anchor has a score of 0."""
    x_min, y_min, x_max, y_max = corners = boxes[..., None].unbind(2)  # each (N, M, 1)
    is_candidate = class_ids[..., None] >= 0
    for low, high, centers in ((x_min, x_max, anchors.centers[:, 0]), (y_min, y_max, anchors.centers[:, 1])):
        is_candidate = is_candidate & (
            (2 * centers - low - high).abs() < (high - low).clamp(min=MIN_CANDIDATE_SIDE)
        )
    ious = _compute_iou(corners, predicted[:, None].unbind(3)) * is_candidate
    box_scores = scores.mT.gather(1, class_ids.clamp(min=0)[..., None].expand_as(ious))
    alignments = box_scores.sqrt() * ious**IOU_EXPONENT
    is_top = alignments >= alignments.topk(min(top_k, alignments.shape[2])).values[..., -1:]
    best_ious, box_indices = (ious * is_top).max(1, keepdim=True)
    ious = torch.zeros_like(ious).scatter_(1, box_indices, best_ious)
    alignments = alignments * (ious > 0)
    # Each box's best anchor gets the box's best IoU as its target.
    weights = alignments / alignments.amax(2, keepdim=True).clamp(min=1e-30) * ious.amax(2, keepdim=True)
    return box_indices[:, 0], weights.amax(1)


def compute_complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the CIoU (Zheng et al., 2020) of corresponding boxes, whose last dimension has the corners."""
    iou = _compute_iou(first.unbind(-1), second.unbind(-1))
    (first_low, first_high), (second_low, second_high) = first.split(2, -1), second.split(2, -1)
    hull = first_high.maximum(second_high) - first_low.minimum(second_low)
    distance = (first_low + first_high - second_low - second_high).square().sum(-1) / 4
    first_angle, second_angle = (
        torch.atan2(*(sides.clamp(min=0) + EPSILON**0.5).unbind(-1))
        for sides in (first_high - first_low, second_high - second_low)
    )
    aspect = (2 / math.pi * (first_angle - second_angle)).square()
    aspect_weight = (aspect / (1 + EPSILON - iou + aspect).clamp(min=EPSILON)).detach()
    return iou - distance / (hull.square().sum(-1) + EPSILON) - aspect_weight * aspect


def _compute_iou(first: tuple[Tensor, ...], second: tuple[Tensor, ...]) -> Tensor:
    """Return the IoU of boxes that are given as x_min, y_min, x_max and y_max tensors, which broadcast."""
    width, height = (
        (first[i + 2].minimum(second[i + 2]) - first[i].maximum(second[i])).clamp(min=0) for i in (0, 1)
    )
    areas = [(box[2] - box[0]).clamp(min=0) * (box[3] - box[1]).clamp(min=0) for box in (first, second)]
    intersection = width * height
    return intersection / (areas[0] + areas[1] - intersection + EPSILON)


def _encode_distances(boxes: Tensor, anchors: Anchors, bin_count: int) -> Tensor:
    """Return the targets of `HeadOutputs.distances`. With several bins, the nearest two share the weight."""
    distances = torch.cat([anchors.centers - boxes[..., :2], boxes[..., 2:] - anchors.centers], dim=2)
    distances = (distances / anchors.strides)[..., None]
    if bin_count == 1:
        return distances
    bins = torch.arange(bin_count, device=boxes.device)
    return (1 - (distances.clamp(0, bin_count - 1) - bins).abs()).clamp(min=0)
