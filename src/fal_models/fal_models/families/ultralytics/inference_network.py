"""The torch module behind a detector's graph, from pixels to the outputs that `inference.graph` lists."""

from typing import Any

import torch
from torch import Tensor, nn

from fal_core.checkpoint import Checkpoint
from fal_models.families.ultralytics import network
from fal_models.inference.graph import INPUT_NAME, LEVEL_OUTPUTS, VARIANCE_PREFIX
from fal_models.inference.onnx_export import export_onnx


class InferenceNetwork(nn.Module):
    """The network of `checkpoint`, with each batch normalization folded into its convolution."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.network = network.load_network(checkpoint).eval().fuse(verbose=False)
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        head = self.network.model[-1]
        # The cast comes first, because TensorRT accepts uint8 only as the input of a cast.
        images = pixels.to(head.cv3[0][-1].weight.dtype).permute(0, 3, 1, 2) * (1 / 255)
        features = network.run_backbone(self.network, images)
        variances = network.compute_channel_variances(network.get_embedded_features(self.network, features))
        outputs = {f"{VARIANCE_PREFIX}{index}": variance for index, variance in enumerate(variances)}
        for level, feature in enumerate(network.run_neck(self.network, features)):
            hidden, class_logits = _run_branch(head.cv3[level], feature)
            values = (class_logits.amax(3), class_logits, hidden, _run_branch(head.cv2[level], feature)[1])
            outputs |= {f"{name}_{level}": value for name, value in zip(LEVEL_OUTPUTS, values, strict=True)}
        return outputs

    def to_onnx(self) -> bytes:
        """Return the serialized graph, for frames of any size."""
        stride = int(self.network.stride.max())
        pixels = torch.zeros(1, 2 * stride, 3 * stride, 3, dtype=torch.uint8)
        names = list(self(pixels))
        # ONNX Runtime shares buffers between tensors whose axes have equal names.
        axes = {
            name: {1: f"{name}_height", 2: f"{name}_width"}
            for name in (INPUT_NAME, *names)
            if not name.startswith(VARIANCE_PREFIX)
        }
        return export_onnx(self, pixels, INPUT_NAME, names, axes).SerializeToString()


def _run_branch(branch: Any, feature: Tensor) -> tuple[Tensor, Tensor]:
    """Return the input and the output of the branch's final 1x1 convolution, both as (N, H, W, C).

    That layer runs as a matrix product, which quantization leaves in float.
    """
    hidden = branch[:-1](feature).permute(0, 2, 3, 1)
    return hidden, nn.functional.linear(hidden, branch[-1].weight.flatten(1), branch[-1].bias)
