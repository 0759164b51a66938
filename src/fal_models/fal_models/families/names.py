"""Display names of model architectures. This module imports no torch."""

from collections.abc import Mapping
from typing import Any

SMALL_CNN = "small-cnn"


def get_architecture_name(task: str, architecture: Mapping[str, Any]) -> str:
    """Return the display name for a `Checkpoint.architecture` of `task`, such as "YOLO11n" or "resnet18".

    A plugin task's name is the string under the key "name", or else the name of the task.
    """
    if task == "detection":
        return architecture.get("name", "YOLOv8")
    if task == "segmentation":
        return f"DeepLabV3+ on {architecture['architecture']}"
    if task == "classification":
        if (backbone := architecture.get("backbone")) is None:
            return SMALL_CNN
        return backbone["architecture"] if backbone["library"] == "timm" else backbone["config"]["model_type"]
    return str(architecture.get("name", task))
