"""Runs a detector's network for training, up to the undecoded outputs of each head."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from ultralytics.nn.tasks import DetectionModel

from fal_models import devices
from fal_models.families.ultralytics import network


class Anchors(NamedTuple):
    centers: Tensor  # (A, 2), in pixels
    strides: Tensor  # (A, 1)


class HeadOutputs(NamedTuple):
    # (N, A, 4, bins): logits of the distance to each side, in strides. With one bin, the distance itself.
    distances: Tensor
    logits: Tensor  # (N, A, classes)

    def decode_boxes(self, anchors: Anchors) -> Tensor:
        """Return (N, A, 4) corners in pixels."""
        distances = self.distances[..., 0]
        if (bin_count := self.distances.shape[3]) > 1:
            bins = torch.arange(bin_count, dtype=distances.dtype, device=distances.device)
            distances = self.distances.softmax(3) @ bins
        before, after = (distances * anchors.strides).split(2, dim=2)
        return torch.cat([anchors.centers - before, anchors.centers + after], dim=2)


def get_head_branches(model: DetectionModel) -> list[tuple[Any, Any]]:
    """Return the box and class branches of the one-to-many head, and then of any one-to-one head."""
    head = model.model[-1]
    one_to_one = [(head.one2one_cv2, head.one2one_cv3)] if hasattr(head, "one2one_cv3") else []
    return [(head.cv2, head.cv3), *one_to_one]


def run_network(model: DetectionModel, images: Tensor) -> tuple[dict[int, Tensor], list[HeadOutputs]]:
    """Return the backbone's feature maps, and the float32 outputs of each head."""

    def run_branches(branches: Any, maps: list[Tensor]) -> Tensor:
        levels = (branch(level) for branch, level in zip(branches, maps, strict=True))
        return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], dim=1).float()

    heads = []
    with devices.use_mixed_precision(images.device):
        features = network.run_backbone(model, images)
        maps = network.run_neck(model, features)
        for box_branches, class_branches in get_head_branches(model):
            distances = run_branches(box_branches, maps).unflatten(2, (4, -1))
            heads.append(HeadOutputs(distances, run_branches(class_branches, maps)))
            maps = [level.detach() for level in maps]  # as in ultralytics, a second head trains only itself
    return features, heads


def create_anchors(model: DetectionModel, images: Tensor) -> Anchors:
    """Return the anchors of square `images`, in the order of `HeadOutputs`."""
    centers, strides = [], []
    for stride in model.stride.tolist():
        positions = torch.arange(stride / 2, images.shape[2], stride, device=images.device)
        centers.append(torch.stack(torch.meshgrid(positions, positions, indexing="xy"), dim=2).flatten(0, 1))
        strides.append(torch.full_like(centers[-1][:, :1], stride))
    return Anchors(torch.cat(centers), torch.cat(strides))
