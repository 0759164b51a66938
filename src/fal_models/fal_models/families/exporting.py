"""The table of each task's exporter. Exporters import torch, so they load lazily."""

import pkgutil
import threading
from collections.abc import Sequence
from typing import Literal

from fal_core.checkpoint import Checkpoint

ExportFormat = Literal["pt", "onnx"]
FrameSizes = Sequence[tuple[int, int]]  # the width and height of each frame, in pixels

EXPORTERS = {
    "detection": "fal_models.families.ultralytics.export:export_detector",
    "classification": "fal_models.families.classifier.export:export_classifier",
    "segmentation": "fal_models.families.deeplabv3.export:export_segmenter",
}

_lock = threading.Lock()  # torch's exporters patch torch.nn.Module while they run


def export_checkpoint(
    checkpoint: Checkpoint, file_format: ExportFormat, frame_sizes: FrameSizes = ()
) -> bytes:
    """Return the contents of a file that runs without fal. `checkpoint.task` must be in `EXPORTERS`.

    `frame_sizes` is a sample of the frames that the model runs on, which determines a detector's input size.
    """
    with _lock:
        return pkgutil.resolve_name(EXPORTERS[checkpoint.task])(checkpoint, file_format, frame_sizes)
