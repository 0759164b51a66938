"""Prepares the batch norms of a checkpoint that was saved after `fuse()` for training."""

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel


def has_default_statistics(layer: nn.Module) -> bool:
    """Return whether `layer` is a batch norm with mean 0 and variance 1, as an unfused layer has."""
    return (
        isinstance(layer, nn.BatchNorm2d)
        and layer.running_mean is not None
        and layer.running_var is not None
        and not layer.running_mean.any()
        and bool((layer.running_var == 1).all())
    )


@torch.no_grad()
def initialize_statistics(network: DetectionModel, images: Tensor) -> None:
    """Replace the default statistics of trainable batch norms with those of (N, 3, H, W) `images`.

    Each layer's scale and bias compensate, so the outputs in evaluation mode do not change. Otherwise,
    training mode would normalize inputs that the following layers expect unnormalized.
    """
    hooks = [
        layer.register_forward_pre_hook(_replace_statistics)
        for layer in network.modules()
        if has_default_statistics(layer) and layer.weight.requires_grad
    ]
    if not hooks:
        return
    modes = {layer: layer.training for layer in network.modules()}
    network.eval().model[-1].training = True  # so that the head does not decode its outputs
    network(images)
    for hook in hooks:
        hook.remove()
    for layer, is_training in modes.items():
        layer.training = is_training


def _replace_statistics(layer: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
    variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
    gain = layer.weight / (1 + layer.eps) ** 0.5
    layer.bias.add_(gain * mean)
    layer.weight.copy_(gain * (variance + layer.eps).sqrt())
    layer.running_mean, layer.running_var = mean, variance
