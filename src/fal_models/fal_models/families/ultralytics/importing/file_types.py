"""Identifies the files that are not PyTorch checkpoints, for error messages."""

import re
import zipfile
from pathlib import Path, PurePosixPath

from fal_core.errors import InputError

HEADER_BYTES = 4096
USE_CHECKPOINT = "give the .pt checkpoint that it was exported from"
USE_TRAINED_MODEL = "give the .pt file that ultralytics saved, such as runs/detect/train/weights/best.pt"
COPY_AGAIN = "copy or download it again"

# Each value is a description and a remedy.
TYPES_BY_HEADER = {
    rb"\Z": ("empty", COPY_AGAIN),
    rb"version https://git-lfs": ("a Git LFS pointer, not the weights", "run `git lfs pull`"),
    rb"(?i:\s*<(!doctype html|html))": ("an HTML page, probably from a failed download", COPY_AGAIN),
    rb"\x80[\x02-\x05].{0,9}\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": (
        "in the file format of torch before 1.6",
        "load it and save it again with torch.save",
    ),
    rb"\x80[\x02-\x05]": ("a plain pickle, not a PyTorch checkpoint", USE_TRAINED_MODEL),
    rb"\x08[\x01-\x20]\x12.(pytorch|onnx)": ("an ONNX model", USE_CHECKPOINT),
    rb'ftrt|ptrt|.{4}\{"description"': ("a TensorRT engine", USE_CHECKPOINT),
    rb".{4}TFL3": ("a TensorFlow Lite model", USE_CHECKPOINT),
    rb'.{8}\{".*"data_offsets"': ("a safetensors file", USE_TRAINED_MODEL),
}
EXPORT_TYPES_BY_SUFFIX = {
    ".onnx": "an ONNX model",
    ".engine": "a TensorRT engine",
    ".plan": "a TensorRT engine",
    ".trt": "a TensorRT engine",
    ".xml": "an OpenVINO model",
    ".tflite": "a TensorFlow Lite model",
    ".pb": "a TensorFlow model",
    ".mlmodel": "a Core ML model",
    ".mlpackage": "a Core ML model",
    ".param": "an NCNN model",
    ".mnn": "an MNN model",
    ".rknn": "an RKNN model",
    ".hef": "a Hailo model",
    ".pte": "an ExecuTorch model",
}


def validate_file_type(path: Path) -> None:
    """Raise `InputError` that says what `path` is, unless it is an intact archive from `torch.save`.

    The contents decide, so a checkpoint may have any suffix.
    """
    if not path.exists():
        raise InputError(f"the model file {path} does not exist")
    if mismatch := _identify_directory(path) if path.is_dir() else _identify_file(path):
        description, remedy = mismatch
        raise InputError(f"{path} is {description}; {remedy}")


def _identify_directory(path: Path) -> tuple[str, str]:
    if checkpoints := sorted([*path.glob("*.[pP][tT]"), *path.glob("weights/*.[pP][tT]")]):
        return "a directory", f"give a checkpoint file, such as {checkpoints[0]}"
    if path.suffix in EXPORT_TYPES_BY_SUFFIX:
        return EXPORT_TYPES_BY_SUFFIX[path.suffix], USE_CHECKPOINT
    for child in sorted(path.iterdir()):
        # Pascal VOC labels are .xml files too, and have no .bin file.
        if child.suffix in EXPORT_TYPES_BY_SUFFIX and (
            child.suffix != ".xml" or child.with_suffix(".bin").exists()
        ):
            return f"the directory of {EXPORT_TYPES_BY_SUFFIX[child.suffix]}", USE_CHECKPOINT
    return "a directory", USE_TRAINED_MODEL


def _identify_file(path: Path) -> tuple[str, str] | None:
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    if header.startswith(b"PK\x03\x04"):
        return _identify_archive(path)
    for pattern, mismatch in TYPES_BY_HEADER.items():
        if re.match(pattern, header, re.DOTALL):
            return mismatch
    suffix = path.suffix.lower()
    if suffix in EXPORT_TYPES_BY_SUFFIX:
        return EXPORT_TYPES_BY_SUFFIX[suffix], USE_CHECKPOINT
    if suffix in (".yaml", ".yml"):
        return "a YAML file, which has no weights", f"train it with ultralytics, and {USE_TRAINED_MODEL}"
    return "not a PyTorch checkpoint", USE_TRAINED_MODEL


def _identify_archive(path: Path) -> tuple[str, str] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {PurePosixPath(name).name for name in archive.namelist()}
            if "constants.pkl" in names:
                return "a TorchScript model", USE_CHECKPOINT
            if "data.pkl" not in names:
                return "a zip archive, not a PyTorch checkpoint", f"extract it, and {USE_TRAINED_MODEL}"
            # torch does not verify the checksums, and can be configured to write zeros for them.
            if any(entry.CRC for entry in archive.infolist()) and (entry_name := archive.testzip()):
                return f"corrupt: the checksum of its entry {entry_name} is wrong", COPY_AGAIN
    except zipfile.BadZipFile:
        return "truncated or corrupt", COPY_AGAIN
    return None
