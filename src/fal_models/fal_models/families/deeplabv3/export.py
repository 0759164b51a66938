"""Exports a segmenter, including its input padding and normalization."""

from torch import Tensor, nn

from fal_core.checkpoint import Checkpoint
from fal_models import devices
from fal_models.families.deeplabv3 import network
from fal_models.families.exporting import ExportFormat, FrameSizes
from fal_models.families.tracing import export_traced_module

RESIZE_RULE = (
    "If the frame's long side exceeds image_size, downscale it to image_size with cv2.INTER_AREA, keeping the"
    " aspect ratio. Do not upscale or pad."
)


def export_segmenter(checkpoint: Checkpoint, file_format: ExportFormat, frame_sizes: FrameSizes) -> bytes:
    """Return a graph from (N, 3, H, W) images of any size to (N, classes, H, W) probabilities."""
    dynamic_axes = {0: "batch", 2: "height", 3: "width"}
    return export_traced_module(
        _ExportedSegmenter(checkpoint), checkpoint, file_format, RESIZE_RULE, dynamic_axes
    )


class _ExportedSegmenter(nn.Module):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.network = network.load_network(checkpoint)
        self._encoder = checkpoint.architecture

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        stride = network.ENCODER_STRIDE
        bottom, right = ((stride - side % stride) % stride for side in (height, width))
        padded = nn.functional.pad(images, (0, right, 0, bottom), value=devices.PADDING_GRAY / 255)
        fine, coarse, _ = network.run_encoder(self.network, padded, self._encoder)
        logits = network.compute_logits(self.network, fine, coarse)
        return network.upsample_logits(logits, height, width).softmax(dim=1)
