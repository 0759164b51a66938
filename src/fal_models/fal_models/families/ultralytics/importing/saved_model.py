"""Finds the model in a `.pt` file, and restores its layers from known classes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Detect, block, conv

from fal_core.errors import InputError
from fal_models.families.ultralytics.architecture import TORCH_LAYERS
from fal_models.families.ultralytics.importing.file_types import USE_TRAINED_MODEL
from fal_models.families.ultralytics.importing.unpickling import PickledObject, read_archive

USE_DETECTOR = "give a YOLO detection, segmentation or pose checkpoint"
# By class name, the child that is the model.
WRAPPED_CHILDREN = {
    "YOLO": "model",
    "Model": "model",
    "DistillationModel": "student_model",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
}
MODEL_CLASSES = ("DetectionModel", "SegmentationModel", "PoseModel", "YOLOv10DetectionModel")
# By the prefix of the head's class name.
UNSUPPORTED_HEADS = {
    "OBB": "an oriented bounding box (OBB) model",
    "WorldDetect": "a YOLO-World model, whose classes are text prompts",
    "YOLOE": "a YOLOE model, whose classes are prompts",
    "RTDETR": "an RT-DETR model",
    "Classify": "an image classifier",
    "Depth": "a depth estimation model",
    "SemanticSegment": "a semantic segmentation model",
}
SEGMENTATION_NOTE = "a segmentation checkpoint, loaded as a box detector; its masks are not used"
POSE_NOTE = "a pose checkpoint, loaded as a box detector; its keypoints are not used"
HEAD_NOTES = {
    "Detect": [],
    "v10Detect": [],
    "Segment": [SEGMENTATION_NOTE],
    "Segment26": [SEGMENTATION_NOTE],
    "Pose": [POSE_NOTE],
    "Pose26": [POSE_NOTE],
}
QAT_NOTE = "a quantization-aware checkpoint, loaded with its float weights; its int8 ranges are not used"
HEAD_BRANCHES = ("cv2", "cv3", "one2one_cv2", "one2one_cv3", "dfl")
# These hooks do not change the output, or are applied by `_restore_module`.
IGNORED_HOOKS = ("ultralytics.nn.distill_model.", "torch.nn.utils.prune.")

_TORCH_CLASSES = {name: getattr(nn, name) for name in (*TORCH_LAYERS, "Sequential", "ModuleList")}
_ULTRALYTICS_CLASSES = {
    name: value
    for module in (block, conv)
    for name, value in vars(module).items()
    if isinstance(value, type) and value.__module__ == module.__name__ and name != "TorchVision"
} | {"Silence": nn.Identity, **dict.fromkeys(HEAD_NOTES, Detect)}


@dataclass(frozen=True)
class SavedModel:
    layers: nn.Sequential  # in float32 and evaluation mode; the head has only its box and class branches
    yaml: dict[str, Any]
    names: Any  # the class names as saved: a dict, a list or None
    train_arguments: dict[str, Any]
    notes: list[str]


def read_saved_model(path: Path) -> SavedModel:
    """Read the model that ultralytics would run from the archive `path`."""
    contents = read_archive(path)
    if not isinstance(contents, dict):
        contents = {"model": contents}
    model = _find_model(contents)
    layers = model.state["_modules"]["model"]
    head = list(layers.state["_modules"].values())[-1]
    for prefix, description in UNSUPPORTED_HEADS.items():
        if head.class_name.startswith(prefix):
            raise InputError(f"it is {description}; {USE_DETECTOR}")
    if not model.class_path.startswith("ultralytics.") or model.class_name not in MODEL_CLASSES:
        raise InputError(
            f"its model has the custom class {model.class_path}, whose code is not in the file. If that class"
            " changes only training, set `model.__class__ = DetectionModel` and save the model again"
        )
    _validate_hooks(model, "the model")
    head.state["_modules"] = {
        name: child for name, child in head.state["_modules"].items() if name in HEAD_BRANCHES
    }
    restored = _restore_module(layers, "model")
    if not isinstance(restored, nn.Sequential) or head.class_name not in HEAD_NOTES:
        raise InputError(f"its last layer is {head.class_name}, not a detection head; {USE_DETECTOR}")
    arguments = contents.get("train_args") or model.state.get("args") or {}
    return SavedModel(
        restored.eval(),
        model.state["yaml"],
        model.state.get("names"),
        arguments.state if isinstance(arguments, PickledObject) else arguments,
        HEAD_NOTES[head.class_name] + [QAT_NOTE] * bool(contents.get("modelopt")),
    )


def _find_model(contents: dict[str, Any]) -> PickledObject:
    model = contents.get("ema") or contents.get("model")
    if not isinstance(model, PickledObject):
        if any(map(_is_state_dict, [contents, *contents.values()])):
            raise InputError(
                "it is a state dict, which has no architecture or class names. Load it into its ultralytics"
                " model, and save that with `YOLO.save`"
            )
        raise InputError(f"it contains no ultralytics model; {USE_TRAINED_MODEL}")
    if model.class_name == "OptimizedModule":  # from torch.compile
        model = model.arguments[0]
    while "yaml" not in model.state or model.class_name == "DistillationModel":
        child = model.state.get("_modules", {}).pop(WRAPPED_CHILDREN.get(model.class_name), None)
        if child is None:
            raise InputError(
                f"it contains a {model.class_path}, not an ultralytics model; {USE_TRAINED_MODEL}"
            )
        model = child
    if model.class_path.startswith("models."):
        raise InputError(
            "it is from the original YOLOv5 repository or a fork such as YOLOv7, and ultralytics cannot load"
            " it either. Train a model such as YOLOv5u (yolov5nu.pt) with the ultralytics package"
        )
    return model


def _is_state_dict(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(item, Tensor) for item in value.values())


def _restore_module(record: PickledObject, name: str) -> nn.Module:
    """Create the module of `record` without calling its constructor, and copy only its data attributes."""
    module_class = _get_module_class(record, name)
    _validate_hooks(record, name)
    module = module_class.__new__(module_class)
    nn.Module.__init__(module)
    # __setstate__ adds the attributes that the pickles of old releases lack.
    module.__setstate__(
        {
            key: value
            for key, value in record.state.items()
            if not hasattr(module_class, key) and _is_plain_data(value)
        }
    )
    tensors = {**record.state["_parameters"], **record.state["_buffers"]}
    for key in [
        key.removesuffix("_orig") for key in tensors if key.endswith("_orig")
    ]:  # torch.nn.utils.prune
        tensors[key] = tensors.pop(f"{key}_orig") * tensors.pop(f"{key}_mask")
    for key, tensor in tensors.items():
        vars(module).pop(key, None)
        is_float = tensor is not None and torch.is_floating_point(tensor)
        module.register_buffer(key, tensor.float() if is_float else tensor)
    for key, child in record.state["_modules"].items():
        module._modules[key] = child and _restore_module(child, f"{name}.{key}")

    if "forward" in record.state and hasattr(module_class, "forward_fuse") and is_fused(module):
        vars(module)["forward"] = module.forward_fuse
    elif "forward" in record.state and record.state["forward"].arguments[1:] != ("forward_split",):
        raise InputError(f"the forward method of {name} was replaced in code; restore it and save again")
    return module


def is_fused(module: nn.Module) -> bool:
    """Return whether ultralytics' `fuse()` has merged the batch norm or the parallel branches of `module`."""
    return getattr(module, "bn", None) is None and not hasattr(module, "conv1")


def _get_module_class(record: PickledObject, name: str) -> type[nn.Module]:
    # The submodule is ignored, because classes have moved between releases.
    for package, classes in (("torch.nn.", _TORCH_CLASSES), ("ultralytics.nn.", _ULTRALYTICS_CLASSES)):
        if record.class_path.startswith(package + "modules.") and record.class_name in classes:
            return classes[record.class_name]
    raise InputError(
        f"{name} has the custom or unsupported module {record.class_path}; train a model that uses only"
        " the modules of the stock YOLO architectures"
    )


def _validate_hooks(record: PickledObject, name: str) -> None:
    for key in ("_forward_pre_hooks", "_forward_hooks"):
        for hook in record.state.get(key, {}).values():
            if not hook.class_path.startswith(IGNORED_HOOKS):
                raise InputError(
                    f"{name} has the forward hook {hook.class_path}, whose code is not in the file; remove"
                    " the hook and save the model again"
                )


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_data, value))
    return value is None or isinstance(value, int | float | str | Tensor)
