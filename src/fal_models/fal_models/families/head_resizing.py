"""Adapts a network's weights to classes that were added after training."""

import re

import torch
from torch import Tensor

from fal_core.checkpoint import Checkpoint

NEW_CLASS_BIAS_OFFSET = 4.0  # in logits


def append_class_outputs(checkpoint: Checkpoint, layer_pattern: str, class_count: int) -> dict[str, Tensor]:
    """Return the weights of `checkpoint`, with `class_count` rows in each layer that matches `layer_pattern`.

    A new class gets the mean weights of the others, and their mean bias minus `NEW_CLASS_BIAS_OFFSET`, so it
    is never the top prediction until it is trained.
    """
    weights = dict(checkpoint.weights)
    for name, tensor in checkpoint.weights.items():
        layer_name, _, parameter_name = name.rpartition(".")
        if re.fullmatch(layer_pattern, layer_name):
            offset = NEW_CLASS_BIAS_OFFSET if parameter_name == "bias" else 0
            row = tensor.mean(dim=0, keepdim=True) - offset
            weights[name] = torch.cat([tensor, *[row] * (class_count - len(tensor))])
    return weights
