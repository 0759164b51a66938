"""Starts each untrained class from the pretrained class that responds most to its labeled objects."""

import dataclasses
from collections.abc import Iterable

import torch
from torch import Tensor

from fal_core.checkpoint import Checkpoint
from fal_models.families.ultralytics import heads, loss, network
from fal_models.state_dicts import strip_key_prefix

# In `Checkpoint.helpers`: the imported file's class output layers, until the first training run.
SOURCE_CLASSES_PREFIX = "source_classes."


@torch.no_grad()
def initialize_new_classes(
    checkpoint: Checkpoint, batches: Iterable[tuple[Tensor, dict[str, Tensor]]], device: torch.device
) -> Checkpoint:
    """Return `checkpoint` with rows for the classes whose weights are zero and that occur in `batches`.

    `batches` has pairs of images and their batch from `BatchSampler`.
    """
    if not (source_weights := strip_key_prefix(SOURCE_CLASSES_PREFIX, checkpoint.helpers)):
        return checkpoint
    source = dataclasses.replace(checkpoint, weights=checkpoint.weights | source_weights)
    model = network.load_network(source).to(device, memory_format=torch.channels_last).eval()
    source_class_count = len(next(iter(source_weights.values())))
    responses = torch.zeros(len(checkpoint.classes), source_class_count, device=device)
    for images, batch in batches:
        outputs, anchors = heads.run_network(model, images)[1][0], heads.create_anchors(model, images)
        predicted, class_ids = outputs.decode_boxes(anchors), batch["class_ids"]
        uniform_scores = predicted.new_ones(*predicted.shape[:2], len(checkpoint.classes))
        box_indices, weights = loss.assign_anchors(
            predicted, uniform_scores, anchors, batch["boxes"], class_ids, loss.ANCHORS_PER_BOX
        )
        weighted_scores = (outputs.logits.sigmoid() * weights[..., None]).flatten(0, 1)
        responses.index_add_(0, class_ids.gather(1, box_indices).clamp(min=0).flatten(), weighted_scores)
    best_responses, source_ids = responses.cpu().max(dim=1)
    weight_name = next(name for name in source_weights if name.endswith(".weight"))
    is_replaced = (best_responses > 0) & ~checkpoint.weights[weight_name].flatten(1).any(dim=1)
    new_weights = {name: checkpoint.weights[name].clone() for name in source_weights}
    for name, tensor in new_weights.items():
        tensor[is_replaced] = source_weights[name][source_ids[is_replaced]]
    return dataclasses.replace(checkpoint, weights=checkpoint.weights | new_weights)
