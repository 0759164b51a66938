"""An export's record of the labels that cover only some classes, which no dataset format can express."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from fal_core.config.files import validate_config
from fal_data.formats.base import Dataset, ExportedFrame
from fal_data.formats.file_names import find_frame_ids
from fal_data.formats.files import read_json

COVERAGE_FILENAME = "fal-coverage.json"


class _Group(BaseModel):
    covered_classes: frozenset[str]
    frames: list[str]


class _CoverageFile(BaseModel):
    groups: list[_Group]


def write_coverage_file(output_directory: Path, frames: Iterable[ExportedFrame], classes: list[str]) -> None:
    """List the frames whose label covers only some of `classes`. If there is none, write no file."""
    names = defaultdict(list)
    for frame in frames:
        if frame.covered_class_ids is not None:
            names[frame.covered_class_ids].append(frame.name)
    groups = [
        {"covered_classes": [classes[class_id] for class_id in sorted(class_ids)], "frames": frame_names}
        for class_ids, frame_names in names.items()
    ]
    if groups:
        text = json.dumps({"groups": groups}, ensure_ascii=False, indent=2)
        (output_directory / COVERAGE_FILENAME).write_text(text, "utf-8")


def apply_coverage_file(dataset: Dataset) -> None:
    """Set `covered_classes` of the images of `dataset` that its coverage file lists, if it has that file."""
    directory = dataset.directory.absolute()
    file = (directory.parent if directory.name == "annotations" else directory) / COVERAGE_FILENAME
    if not file.is_file():
        return
    groups = validate_config(_CoverageFile, read_json(file), str(file)).groups
    coverages = {frame_id: group.covered_classes for group in groups for frame_id in group.frames}
    for images in (dataset.train, dataset.validation, dataset.test):
        for index, image in enumerate(images):
            for frame_id in coverages.keys() & find_frame_ids(image.path.name):
                covered_classes = coverages[frame_id]
                if image.covered_classes is not None:
                    covered_classes &= image.covered_classes
                images[index] = dataclasses.replace(image, covered_classes=covered_classes)
