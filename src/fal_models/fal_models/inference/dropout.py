"""Monte Carlo dropout."""

import copy

from torch import nn


def copy_with_dropout(network: nn.Module) -> nn.Module:
    """Return a copy of `network` with only dropout in training mode, since other threads share `network`."""
    sampler = copy.deepcopy(network).eval()
    for layer in sampler.modules():
        if isinstance(layer, nn.Dropout | nn.Dropout2d):
            layer.train()
    return sampler
