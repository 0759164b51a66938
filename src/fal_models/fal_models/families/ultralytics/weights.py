"""A detector's initial weights: pretrained, random, or imported from an ultralytics `.pt` file."""

import json
import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fal_core.checkpoint import Checkpoint
from fal_core.errors import InputError
from fal_core.task import RANDOM_SOURCE
from fal_core.utils.names import normalize_name
from fal_models.families.ultralytics import network
from fal_models.families.ultralytics.architecture import create_yolov8_architecture
from fal_models.families.ultralytics.importing import naming
from fal_models.families.ultralytics.importing.conversion import convert_model
from fal_models.families.ultralytics.importing.file_types import validate_file_type
from fal_models.families.ultralytics.importing.saved_model import read_saved_model
from fal_models.families.ultralytics.new_classes import SOURCE_CLASSES_PREFIX
from fal_models.inference.preprocessing import round_up_to_stride
from fal_models.state_dicts import add_key_prefix

DEFAULT_IMAGE_SIZE = 640
MAX_IMAGE_SIZE = 4096
DEFAULT_REPOSITORY = "Ultralytics/YOLOv8"
DEFAULT_FILE_NAME = "yolov8n.pt"
HUB_TIMEOUT_SECONDS = 10


def create_checkpoint(classes: list[str] | None, image_size: int | None, source: str | None) -> Checkpoint:
    """Return a detector's initial checkpoint.

    Args:
        classes: Those that `source` has keep their weights. If None, all the classes of `source`.
        image_size: In pixels, rounded up to the stride. If None, the `imgsz` that `source` was trained at.
        source: The path of a `.pt` file, `RANDOM_SOURCE` for random YOLOv8n, or None for pretrained YOLOv8n.
    """
    if source == RANDOM_SOURCE:
        return _create_random_checkpoint(classes or ["object"], image_size or DEFAULT_IMAGE_SIZE)
    path = download_default_weights() if source is None else Path(source).expanduser()
    try:
        validate_file_type(path)
    except OSError as error:
        raise InputError(f"cannot read the model file {path}: {error.strerror}") from error
    try:
        return _import_checkpoint(path, classes, image_size)
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from error
    except Exception as error:  # the structure of a pickle is arbitrary, so any exception is possible
        raise InputError(
            f"cannot load {path}: it is not a valid ultralytics checkpoint ({error!r})"
        ) from error


def download_default_weights() -> Path:
    """Return the path of pretrained YOLOv8n in the Hugging Face cache, which downloads it on first use."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    if isinstance(cached_path := try_to_load_from_cache(DEFAULT_REPOSITORY, DEFAULT_FILE_NAME), str):
        return Path(cached_path)
    try:
        # This fails on the first error, whereas hf_hub_download retries for minutes.
        get_hf_file_metadata(hf_hub_url(DEFAULT_REPOSITORY, DEFAULT_FILE_NAME), timeout=HUB_TIMEOUT_SECONDS)
        return Path(hf_hub_download(DEFAULT_REPOSITORY, DEFAULT_FILE_NAME))
    except Exception as error:  # the hub client and its HTTP library each raise their own types
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"cannot download the pretrained {DEFAULT_FILE_NAME} from {DEFAULT_REPOSITORY} on the Hugging"
            " Face hub. Use --model FILE to start from an ultralytics .pt file, or --model random for"
            f" random weights. Cause: {cause}"
        ) from error


def _create_random_checkpoint(classes: list[str], image_size: int) -> Checkpoint:
    architecture = create_yolov8_architecture("n", letterbox=True)
    architecture["yaml"]["nc"] = len(classes)
    return Checkpoint(
        network.build_random_network(architecture["yaml"]).state_dict(),
        classes,
        round_up_to_stride(image_size, architecture["stride"]),
        pretrained=False,
        knows_classes=False,
        architecture=architecture,
    )


def _import_checkpoint(path: Path, classes: list[str] | None, image_size: int | None) -> Checkpoint:
    saved = read_saved_model(path)
    architecture, weights, notes = convert_model(saved)
    names, name_notes = naming.get_class_names(
        saved.names, architecture["yaml"]["nc"], bool(saved.train_arguments.get("single_cls"))
    )
    unique_names = naming.deduplicate_names(names)
    notes += name_notes + [
        f"class {index}, {name!r}, repeats the name of an earlier class, and is named {unique_name!r}"
        for index, (name, unique_name) in enumerate(zip(names, unique_names, strict=True))
        if name != unique_name
    ]
    classes = classes or unique_names
    matches = _match_classes(classes, names, unique_names)
    if image_size is None:
        sides = _parse_image_size(saved.train_arguments.get("imgsz") or DEFAULT_IMAGE_SIZE)
        image_size = max(sides)
        if min(sides) != image_size:
            notes.append(f"its imgsz is {sides}; frames are scaled so that their long side is {image_size}")
    is_trained = any(
        tensor.any() for name, tensor in weights.items() if name.endswith((".bn.bias", ".running_mean"))
    )
    if not is_trained:
        notes.append("it has never been trained, so it is trained from scratch")
    architecture["yaml"]["nc"] = len(classes)
    architecture["import"] = {"kept_classes": [classes[class_id] for class_id in matches], "notes": notes}
    class_outputs = _select_class_outputs(weights, matches, len(classes), architecture["level_strides"])
    source_classes = {name: weights[name] for name in class_outputs}
    has_new_classes = is_trained and len(matches) < len(classes)
    return Checkpoint(
        weights | class_outputs,
        classes,
        round_up_to_stride(image_size, architecture["stride"]),
        pretrained=is_trained,
        knows_classes=is_trained and bool(matches),
        architecture=json.loads(json.dumps(architecture)),
        helpers=add_key_prefix(SOURCE_CLASSES_PREFIX, source_classes if has_new_classes else {}),
    )


def _match_classes(classes: list[str], names: list[str], unique_names: list[str]) -> dict[int, int]:
    """Map indices of `classes` to indices of `names`. An exact match has priority over a normalized one."""
    matches = {class_id: names.index(name) for class_id, name in enumerate(classes) if name in names}
    unmatched_ids = {
        normalize_name(name): index
        for index, name in enumerate(unique_names)
        if index not in matches.values()
    }
    for class_id, key in enumerate(map(normalize_name, classes)):
        if class_id not in matches and key in unmatched_ids:
            matches[class_id] = unmatched_ids.pop(key)
    return dict(sorted(matches.items()))


def _select_class_outputs(
    weights: dict[str, Tensor], matches: dict[int, int], class_count: int, level_strides: list[int]
) -> dict[str, Tensor]:
    """Return the class output layers' tensors for `class_count` classes. `matches` keep their rows."""
    selected = {}
    for name, tensor in weights.items():
        layer_name, _, parameter_name = name.rpartition(".")
        if match := re.fullmatch(network.CLASS_LAYER_PATTERN, layer_name):
            # A new class has ultralytics' initial bias, and zero weights: on trained features, random weights
            # would predict it with high confidence.
            prior = 5 / class_count / (DEFAULT_IMAGE_SIZE / level_strides[int(match["level"])]) ** 2
            initial_value = math.log(prior) if parameter_name == "bias" else 0.0
            selected[name] = torch.full((class_count, *tensor.shape[1:]), initial_value)
            selected[name][list(matches)] = tensor[list(matches.values())]
    return selected


def _parse_image_size(imgsz: Any) -> list[int]:
    """Return the sides in `imgsz`, which is a number, a list, or the string of either."""
    sides = [int(float(side)) for side in re.findall(r"-?\d+\.?\d*", str(imgsz))]
    if not 1 <= len(sides) <= 2 or not all(0 < side <= MAX_IMAGE_SIZE for side in sides):
        raise InputError(f"its imgsz, {imgsz!r}, is not from 1 to {MAX_IMAGE_SIZE} pixels; give --image-size")
    return sides
