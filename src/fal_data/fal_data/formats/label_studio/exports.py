"""Reads Label Studio's JSON and JSON-MIN exports."""

import dataclasses
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from fal_core.annotations.labels import LabelKind, get_class_ids
from fal_core.config.files import validate_config
from fal_core.errors import InputError
from fal_core.images.frames import IMAGE_SUFFIXES
from fal_data.formats.base import Dataset, LabeledImage, ReadOptions, UnlabeledImage
from fal_data.formats.data_urls import decode_data_url
from fal_data.formats.file_names import ImageFinder, find_frame_ids, parse_image_reference
from fal_data.formats.files import read_head, read_json
from fal_data.formats.label_studio.annotations import Annotation, Task, resolve_annotations
from fal_data.formats.label_studio.tasks import CLASSES_KEY, COVERAGE_KEY, FRAME_KEY

JSON_MIN_METADATA_KEYS = ("annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")


def find_json_files(source: Path) -> list[Path]:
    """Return the Label Studio exports in the directory `source`, or `source` itself if it is a JSON array."""
    if not source.is_dir():
        return [source] if read_head(source).startswith(b"[") else []
    heads = {file: read_head(file) for file in sorted(source.glob("[!.]*.json")) if file.is_file()}
    pattern = rf'"(annotations|completions|annotation_id|{FRAME_KEY})"\s*:|"data:image/'.encode()
    return [file for file, head in heads.items() if head.startswith(b"[") and re.search(pattern, head)]


def detect_label_kind(files: list[Path]) -> LabelKind:
    """Return "class" if the annotations in `files` have choices and no shapes, and "boxes" otherwise."""
    annotations = [
        annotation for file in files for task in _read_tasks(file) for annotation in task.annotations or []
    ]
    values = [result.value for annotation in annotations for result in annotation.result or []]
    has_shapes = any(value.x is not None or value.points for value in values)
    return "class" if not has_shapes and any(value.choices for value in values) else "boxes"


def read_label_studio(source: Path, options: ReadOptions) -> Dataset:
    """Read the exports in `source`, merging the annotations of all tasks that have the same image."""
    files = find_json_files(source)
    # JSON-MIN has one row per annotation, and an image may have been imported twice.
    annotations: dict[str, list[Annotation]] = defaultdict(list)
    images: dict[str, tuple[str, str, dict[str, Any]]] = {}
    for file in files:
        for task_number, task in enumerate(_read_tasks(file), 1):
            name, reference = _find_image_reference(task, f"{file}, task {task_number}")
            key = next(iter(find_frame_ids(name)), reference)
            annotations[key] += task.annotations or []
            images[key] = name, reference, task.data

    # Not recursive by default, because the export may be in a download directory with unrelated images.
    root = options.image_directory or files[0].parent
    finder = ImageFinder(
        root, ["", "images"], is_explicit_root=bool(options.image_directory), recursive=False
    )
    dataset = Dataset(files[0].parent, options.kind, options.class_map.classes, [], [])
    resolved = {
        key: resolve_annotations(name, annotations[key], options.kind, options.class_map)
        for key, (name, _, _) in images.items()
    }
    options.class_map.check_unknown_names(files[0])
    used_classes = frozenset(
        dataset.classes[class_id]
        for image in resolved.values()
        if isinstance(image, LabeledImage)
        for class_id in get_class_ids(image.label)
    )
    for key, (name, reference, data) in images.items():
        image = resolved[key]
        if isinstance(image, UnlabeledImage):
            dataset.unlabeled.append(image)
            continue
        embedded = decode_data_url(reference)
        path = None if embedded else finder.find_image(name)
        image = dataclasses.replace(
            image,
            path=path or image.path,
            has_pixels=bool(path or embedded),
            embedded=embedded,
            covered_classes=_get_covered_classes(data, annotations[key], used_classes),
            has_class_list=FRAME_KEY in data,
        )
        (dataset.validation if data.get("split") == "val" else dataset.train).append(image)
    return dataset


def _get_covered_classes(
    data: dict[str, Any], annotations: list[Annotation], used_classes: frozenset[str]
) -> frozenset[str] | None:
    """Return the classes that fal recorded in the task's `data`, or `used_classes` for another task."""
    was_submitted = any(annotation.lead_time and not annotation.was_cancelled for annotation in annotations)
    names = data.get(CLASSES_KEY if was_submitted or COVERAGE_KEY not in data else COVERAGE_KEY)
    if isinstance(names, list):
        return frozenset(map(str, names))
    return None if FRAME_KEY in data else used_classes  # earlier versions configured all the fleet's classes


def _read_tasks(file: Path) -> list[Task]:
    rows = read_json(file)
    if not rows:
        raise InputError(f"{file} has no tasks")
    if not all(isinstance(row, dict) for row in rows):
        raise InputError(f"{file} is not Label Studio's JSON, which is a list of tasks")
    return [
        validate_config(
            Task,
            row if isinstance(row.get("data"), dict) else _convert_min_row(row),
            f"{file}, task {task_number}",
        )
        for task_number, row in enumerate(rows, 1)
    ]


def _convert_min_row(row: dict[str, Any]) -> dict[str, Any]:
    """Convert a JSON-MIN row to a task. Its keys are the task's data, `id`, control names and metadata."""
    if "annotations" in row or "completions" in row:
        return row | {"data": row}
    results: list[dict[str, Any]] = []
    is_after_data = False
    for key, value in row.items():
        if key in (*JSON_MIN_METADATA_KEYS, CLASSES_KEY, COVERAGE_KEY):
            continue
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                results.append(item | {"value": item})
            elif isinstance(item, str) and is_after_data and key not in ("image", FRAME_KEY):
                results.append({"value": {"choices": [item]}})
        is_after_data |= key == "id"
    is_annotated = row.get("annotation_id") or row.get("annotator") or results
    times = {key: row[key] for key in ("created_at", "updated_at", "lead_time") if key in row}
    return {"data": row, "annotations": [times | {"result": results, "is_min": True}] if is_annotated else []}


def _find_image_reference(task: Task, location: str) -> tuple[str, str]:
    """Return the name and the URL of the image of `task`, which may be under any key of its data."""
    texts = [text for text in (task.data.get("image"), *task.data.values()) if isinstance(text, str)]
    references = (
        text
        for text in texts
        if text.startswith("data:image/")
        or Path(parse_image_reference(text)).suffix.lower() in IMAGE_SUFFIXES
    )
    reference = next(references, None) or task.data.get("image")
    name = parse_image_reference(reference) if isinstance(reference, str) else ""
    if not find_frame_ids(name) and find_frame_ids(frame_id := str(task.data.get(FRAME_KEY))):
        name = frame_id
    if not name:
        raise InputError(f"{location}: 'data' has no image, so it is not from a Label Studio image project")
    return name, reference if isinstance(reference, str) else name
