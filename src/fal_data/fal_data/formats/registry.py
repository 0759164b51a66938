"""The table of dataset formats.

Label Studio's JSON is not in the table: it is one file, and writing it requires a project's labeling config.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from fal_core.annotations.labels import LabelKind
from fal_data.formats import class_directories, coco, cvat, masks, yolo
from fal_data.formats.base import ExportedFrame, Reader


@dataclass(frozen=True)
class Format:
    """A dataset format that is stored as a directory, and can be both read and written."""

    name: str  # the value of --format
    label_kinds: tuple[LabelKind, ...]
    read: Reader
    write: Callable[[Path, Iterable[ExportedFrame], list[str]], None]  # (output_directory, frames, classes)
    check_class_name: Callable[[str], None] | None = None  # raises InputError if it cannot store the name
    unlabeled_image_directory: str = "images"  # where `write` puts a frame with no label and no split


# The first format that supports a label kind is the default for that kind.
FORMATS = {
    dataset_format.name: dataset_format
    for dataset_format in (
        Format("yolo", ("boxes",), yolo.read_yolo, yolo.write_yolo),
        Format("coco", ("boxes",), coco.read_coco, coco.write_coco, None, f"images/{coco.DEFAULT_SUBSET}"),
        Format(
            "folders",
            ("class",),
            class_directories.read_class_directories,
            class_directories.write_class_directories,
            class_directories.check_class_name,
            class_directories.UNLABELED_DIRECTORY,
        ),
        Format("cvat", ("boxes", "class"), cvat.read_cvat, cvat.write_cvat),
        Format("masks", ("mask",), masks.read_masks, masks.write_masks, masks.check_class_name),
    )
}


def get_formats(kind: LabelKind) -> dict[str, Format]:
    """Return the formats that store labels of `kind`, by name, with the default first."""
    return {
        name: dataset_format for name, dataset_format in FORMATS.items() if kind in dataset_format.label_kinds
    }


def get_default_format(kind: LabelKind) -> Format:
    """Return the format in which labels of `kind` are exported when the user names none."""
    return next(iter(get_formats(kind).values()))


def check_class_names(classes: list[str], kind: LabelKind) -> None:
    """Raise InputError if a format for labels of `kind` cannot store one of `classes`."""
    for dataset_format in get_formats(kind).values():
        if dataset_format.check_class_name:
            for name in classes:
                dataset_format.check_class_name(name)
