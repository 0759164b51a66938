"""Detects the format and the label kind of a dataset from its files, and reads it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from fal_core.annotations.labels import LabelKind
from fal_core.errors import InputError
from fal_data.formats import class_directories, coco, cvat, masks, yolo
from fal_data.formats.base import ClassMap, Dataset, Reader, ReadOptions
from fal_data.formats.coverage_file import apply_coverage_file
from fal_data.formats.file_names import has_frame_id
from fal_data.formats.label_studio import exports as label_studio
from fal_data.formats.registry import FORMATS

YOLO_LABEL_FILES = "YOLO's text files"


def is_dataset(source: Path, kind: LabelKind = "boxes") -> bool:
    """Return whether the file or directory `source` contains labels of `kind`."""
    return _PROBES[kind].has_labels(source)


def detect_label_kind(source: Path) -> LabelKind | None:
    """Return the kind of the labels in `source`, or None if it is not a dataset."""
    return next((kind for kind, probe in _PROBES.items() if probe.has_labels(source)), None)


def read_dataset(
    source: Path,
    fleet_classes: list[str] | None = None,
    image_directory: Path | None = None,
    kind: LabelKind = "boxes",
    include_test: bool = False,
    former_names: Mapping[str, int] | None = None,
) -> Dataset:
    """Read the labels in `source`, in any supported format. Images are not decoded.

    Args:
        source: A dataset directory or an annotation file.
        fleet_classes: The classes that the dataset's classes are mapped to by name. If None, the dataset
            defines the classes.
        image_directory: Where to search for images, if they are stored apart from the labels.
        kind: The kind of labels to read.
        include_test: Whether to read the test split of a YOLO or COCO dataset. Other formats always do.
        former_names: Class ids by the names that they had before a rename.

    Raises:
        InputError: `source` is missing, malformed or ambiguous, or uses a class not in `fleet_classes`.
    """
    for path in filter(None, (source, image_directory)):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    read = _PROBES[kind].select_reader(source)
    dataset = read(
        source, ReadOptions(kind, ClassMap(fleet_classes, former_names), image_directory, include_test)
    )
    apply_coverage_file(dataset)
    return dataset


def _has_box_labels(source: Path) -> bool:
    return _is_yolo_or_coco(source) or _detect_tool_label_kind(source) == "boxes"


def _has_class_labels(source: Path) -> bool:
    if not _is_yolo_or_coco(source) and (kind := _detect_tool_label_kind(source)):
        return kind == "class"
    return class_directories.has_class_directories(source)


def _select_box_reader(source: Path) -> Reader:
    if _find_unique_label_source(source) == YOLO_LABEL_FILES:
        return FORMATS["yolo"].read
    if reader := _select_tool_reader(source):
        return reader
    if _find_coco_files(source):
        return FORMATS["coco"].read
    raise InputError(
        f"{source} is not a dataset: it has no data.yaml, classes.txt, COCO annotations,"
        " CVAT XML or Label Studio JSON"
    )


def _select_class_reader(source: Path) -> Reader:
    label_source = _find_unique_label_source(source)
    if reader := _select_tool_reader(source):
        return reader
    if label_source and not class_directories.has_class_directories(source):
        raise InputError(f"{source} has boxes, and the fleet needs one class for each frame")
    return FORMATS["folders"].read


def _select_mask_reader(source: Path) -> Reader:
    if not masks.has_masks(source) and (_select_tool_reader(source) or _is_yolo_or_coco(source)):
        raise InputError(
            f"{source} has no masks. A segmentation fleet requires PNG masks, such as CVAT's"
            " 'Segmentation mask' export; shapes and brush strokes are not supported"
        )
    return FORMATS["masks"].read


class _Probe(NamedTuple):
    has_labels: Callable[[Path], bool]
    select_reader: Callable[[Path], Reader]


# In order of detection. Any directory of image directories matches "class", so that kind is last.
_PROBES: dict[LabelKind, _Probe] = {
    "mask": _Probe(masks.has_masks, _select_mask_reader),
    "boxes": _Probe(_has_box_labels, _select_box_reader),
    "class": _Probe(_has_class_labels, _select_class_reader),
}


def _find_unique_label_source(source: Path) -> str | None:
    """Return the name of the annotation file in `source`, YOLO_LABEL_FILES, or None.

    Raises InputError if there are several formats, because users often save a tool's export into the
    directory that they labeled, next to the earlier labels.
    """
    candidates = (cvat.find_xml_files(source), _find_task_files(source), _find_coco_files(source))
    names = [files[0].name for files in candidates if files]
    if yolo.is_yolo(source) and not (names and yolo.has_no_label_files(source)):
        if not any(map(has_frame_id, source.rglob("*.txt"))):
            names.clear()  # a dataset that was converted to YOLO often keeps its original annotations
        names.append(YOLO_LABEL_FILES)
    if len(names) > 1:
        raise InputError(f"{source} has labels in {' and in '.join(names)}; specify the file to read")
    return names[0] if names else None


def _select_tool_reader(source: Path) -> Reader | None:
    """Return the reader of a CVAT or Label Studio export, which may contain either boxes or classes."""
    if cvat.find_xml_files(source):
        return FORMATS["cvat"].read
    return label_studio.read_label_studio if _find_task_files(source) else None


def _detect_tool_label_kind(source: Path) -> LabelKind | None:
    if files := cvat.find_xml_files(source):
        return cvat.detect_label_kind(files)
    if files := _find_task_files(source):
        return label_studio.detect_label_kind(files)
    return None


def _is_yolo_or_coco(source: Path) -> bool:
    return yolo.is_yolo(source) or bool(_find_coco_files(source))


def _find_task_files(source: Path) -> list[Path]:
    return label_studio.find_json_files(source) if source.exists() else []


def _find_coco_files(source: Path) -> list[Path]:
    return [] if source.is_file() and _find_task_files(source) else coco.find_annotation_files(source)
