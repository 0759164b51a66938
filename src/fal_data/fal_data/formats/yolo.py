"""YOLO datasets: class names, image directories, and one text file of boxes per image."""

import contextlib
import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from natsort import natsorted

from fal_core.annotations.boxes import Box
from fal_core.config.files import read_yaml
from fal_core.errors import InputError
from fal_core.images.frames import IMAGE_SUFFIXES
from fal_core.utils.text import read_lines
from fal_data.formats import shapes
from fal_data.formats.base import ClassMap, Dataset, ExportedFrame, LabeledImage, ReadOptions, UnlabeledImage
from fal_data.formats.file_names import ImageFinder, has_frame_id
from fal_data.formats.files import iter_image_files

CONFIG_FILENAMES = ("data.yaml", "data.yml", "dataset.yaml")
CLASS_LIST_FILENAMES = ("classes.txt", "obj.names", "labels/classes.txt")  # Label Studio, CVAT, labelImg
# These identify Label Studio and CVAT exports, which have an empty label file even for an unopened image.
TOOL_EXPORT_FILENAMES = ("notes.json", "obj.names")
# A box may extend past the image, but a larger coordinate must be in pixels or percent.
MAX_NORMALIZED_COORDINATE = 2.0


def has_config(source: Path) -> bool:
    """Return whether `source` is a YAML file, or a directory with a dataset config such as data.yaml."""
    return _find_config(source) is not None


def is_yolo(source: Path) -> bool:
    """Return whether `source` has a dataset config or a class list."""
    return has_config(source) or _find_class_list(source) is not None


def has_no_label_files(source: Path) -> bool:
    """Return whether `source` is a directory with no text file other than classes.txt."""
    return source.is_dir() and all(file.name == "classes.txt" for file in source.rglob("*.txt"))


def list_training_images(source: Path) -> list[Path]:
    """Return the images of the training split, in natural sort order."""
    return _list_split_images(*_load_config(source), "train")


def read_yolo(source: Path, options: ReadOptions) -> Dataset:
    """Read a YOLO dataset. With `options.image_directory`, label files are matched to images by name."""
    config, config_path = _load_config(source)
    directory, class_map = config_path.parent, options.class_map
    reader = _LabelReader(config, config_path, class_map)
    frame_label_files = sorted(filter(has_frame_id, directory.rglob("*.txt")))
    if frame_label_files and not options.image_directory and not any(iter_image_files(directory)):
        # Tools export no images by default, and the fleet already stores the images of its own frames.
        train = [reader.read_label(file, file, has_pixels=False) for file in frame_label_files]
        class_map.check_unknown_names(config_path)
        return Dataset(directory, "boxes", class_map.classes, train, [])

    if options.image_directory:
        splits = _match_labels_by_name(options.image_directory, config_path)
    else:
        splits = _match_labels_by_path(config, config_path, options.include_test)
    if not any(file.is_file() for split in splits for file in split.values()):
        raise InputError(f"{config_path}: no image has a label file; the first is {next(iter(splits[0]))}")
    train, validation, test = (
        [reader.read_label(image, file) for image, file in split.items()] for split in splits
    )
    matched_names = {file.name for split in splits for file in split.values()}
    unmatched = [
        UnlabeledImage(file.name, "held", "its image is missing")
        for file in frame_label_files
        if file.name not in matched_names
    ]
    class_map.check_unknown_names(config_path)
    return Dataset(directory, "boxes", class_map.classes, train, validation, test, unmatched)


def _match_labels_by_name(image_directory: Path, config_path: Path) -> list[dict[Path, Path]]:
    """Return {image: label file} for the train, validation and test splits. All images are in the first."""
    images = _list_split_images({"train": str(image_directory.absolute())}, config_path, "train")
    stems, finder = {image.stem for image in images}, ImageFinder(image_directory, [], is_explicit_root=True)
    exact = {file.stem: file for file in config_path.parent.rglob("*.txt")}
    renamed = {
        image.stem: file
        for stem, file in exact.items()
        if stem not in stems and (image := finder.find_image(stem))
    }
    return [{image: exact.get(image.stem) or renamed.get(image.stem, Path()) for image in images}, {}, {}]


def _match_labels_by_path(
    config: dict[str, Any], config_path: Path, include_test: bool
) -> list[dict[Path, Path]]:
    """Return {image: label file} for the train, validation and test splits."""
    train, validation = (_list_split_images(config, config_path, split) for split in ("train", "val"))
    test = []
    with contextlib.suppress(InputError):  # configs often list a test split that is not distributed
        test = _list_split_images(config, config_path, "test") if include_test else []
    train_labels = {image: _get_label_path(image) for image in train}
    # A dataset without a real split lists its training images twice, and scores on those are meaningless.
    held_out = (
        {image: _get_label_path(image) for image in split if image not in train_labels}
        for split in (validation, test)
    )
    return [train_labels, *held_out]


def _find_config(source: Path) -> Path | None:
    if not source.is_dir():
        return source if source.suffix.lower() in (".yaml", ".yml") else None
    standard = [source / name for name in CONFIG_FILENAMES if (source / name).is_file()]
    others = [file for file in sorted(source.glob("*.yaml")) if file.name != "metadata.yaml"]
    return next(iter(standard or [file for file in others if b"\nnames:" in b"\n" + file.read_bytes()]), None)


def _find_class_list(source: Path) -> Path | None:
    return next((source / name for name in CLASS_LIST_FILENAMES if (source / name).is_file()), None)


def _load_config(source: Path) -> tuple[dict[str, Any], Path]:
    """Return the dataset config, or one derived from the class list, and a path in the dataset's root."""
    if (path := _find_config(source)) is None:
        class_list = _find_class_list(source)
        if class_list is None:
            raise InputError(f"{source} is not a YOLO dataset: it has no data.yaml or classes.txt")
        names = [line for line in read_lines(class_list) if line.strip()]
        return {"train": ".", "names": names}, source / class_list.name
    config = read_yaml(path)
    if isinstance(config, dict):
        config = {str(key).lower(): value for key, value in config.items()}  # CVAT writes 'Train'
        config.setdefault("val", config.get("validation"))
        if config.get("train") and config.get("names"):
            return config, path
    raise InputError(f"{path} is not a YOLO dataset config: it needs 'train' and 'names'")


def _parse_names(names: Any, config_path: Path) -> dict[int, str]:
    try:
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return dict(sorted((int(index), str(name).strip()) for index, name in pairs))
    except (AttributeError, ValueError):
        raise InputError(
            f"{config_path}: 'names' must be a list, or a map from class indices to names"
        ) from None


def _list_split_images(config: dict[str, Any], config_path: Path, split: str) -> list[Path]:
    entries, directory = config.get(split) or [], config_path.parent
    images: list[Path] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        # 'path' is often a directory on the author's machine, and Roboflow writes an extra '../'.
        root = directory / _normalize_path(config.get("path") or "")
        relative = _normalize_path(entry)
        candidates = [root / relative, directory / relative, directory / relative.removeprefix("../")]
        path = next((candidate for candidate in candidates if candidate.exists()), None)
        if path is None:
            raise InputError(f"{config_path}: '{split}' lists {entry}, which does not exist")
        files = (
            path.rglob("*")
            if path.is_dir()
            else (_resolve_list_entry(path, line) for line in read_lines(path))
        )
        image_files = [
            file for file in files if file.suffix.lower() in IMAGE_SUFFIXES and file.name[0] != "."
        ]
        if missing := next((file for file in image_files if not file.is_file()), None):
            raise InputError(f"{path} lists {missing}, which does not exist")
        images += (Path(os.path.normpath(file.absolute())) for file in image_files)
    if split == "train" and not images:
        raise InputError(f"{config_path}: 'train' contains no images")
    return natsorted(set(images))


def _resolve_list_entry(list_file: Path, line: str) -> Path:
    image = list_file.parent / _normalize_path(line)
    # CVAT prefixes each line with data/, a directory that its export does not contain.
    return image if image.exists() else list_file.parent / _normalize_path(line).removeprefix("data/")


def _normalize_path(path: Any) -> str:
    return str(path).strip().replace("\\", "/")


def _get_label_path(image: Path) -> Path:
    prefix, separator, suffix = str(image).rpartition("/images/")
    in_labels_directory = Path(f"{prefix}/labels/{suffix}").with_suffix(".txt")
    return in_labels_directory if separator and in_labels_directory.is_file() else image.with_suffix(".txt")


class _LabelReader:
    """Parses the label files of one dataset."""

    def __init__(self, config: dict[str, Any], config_path: Path, class_map: ClassMap) -> None:
        self._names = _parse_names(config["names"], config_path)
        self._class_map, self._covered_classes = class_map, frozenset(self._names.values())
        class_map.declare_names(self._names.values())
        self._has_keypoints = "kpt_shape" in config
        self._is_tool_export = any((config_path.parent / name).exists() for name in TOOL_EXPORT_FILENAMES)

    def read_label(self, image: Path, label_file: Path, has_pixels: bool = True) -> LabeledImage:
        """As in ultralytics, an image without a label file is background."""
        if not label_file.is_file():
            return LabeledImage(image, [], has_label=False, covered_classes=self._covered_classes)
        boxes = []
        for line_number, line in enumerate(read_lines(label_file), 1):
            try:
                if line.strip():
                    boxes.append(self._parse_box(line))
            except ValueError as error:
                raise InputError(f"{label_file}, line {line_number}: {error}") from None
        return LabeledImage(
            image,
            boxes,
            has_pixels=has_pixels,
            reviewed=not (boxes or self._is_tool_export),
            covered_classes=self._covered_classes,
        )

    def _parse_box(self, line: str) -> Box:
        index, *values = (float(token) for token in line.split()[: 5 if self._has_keypoints else None])
        if index not in self._names:
            raise ValueError(f"class {index:g} is not in the dataset's 'names'")
        if not all(math.isfinite(value) and abs(value) <= MAX_NORMALIZED_COORDINATE for value in values):
            raise ValueError("coordinates must be fractions of the image, from 0 to 1")
        class_id = self._class_map.resolve_id(self._names[int(index)])
        if len(values) in (4, 5):  # a fifth value is the confidence of a saved prediction
            x, y, width, height = values[:4]
            return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, class_id)
        if len(values) < 6 or len(values) % 2:
            raise ValueError("expected a class, and then x y width height or the points of a polygon")
        return Box(*shapes.compute_bounds(list(zip(values[::2], values[1::2], strict=True))), class_id)


def write_yolo(output_directory: Path, frames: Iterable[ExportedFrame], classes: list[str]) -> None:
    """Write `images/`, `labels/` and `data.yaml`. A frame without a label gets no label file."""
    splits = set()
    for frame in frames:
        splits.add(frame.split)
        frame.write_image(output_directory / "images" / frame.split)
        file = frame.prepare_path(output_directory / "labels" / frame.split, ".txt")
        if frame.label is not None:
            file.write_text("".join(_format_box(box, frame) for box in frame.boxes))
    lines = ["train: images"] if "" in splits else [f"{split}: images/{split}" for split in sorted(splits)]
    lines.append(f"names: {json.dumps(classes, ensure_ascii=False)}\n")
    (output_directory / "data.yaml").write_text("\n".join(lines), "utf-8")


def _format_box(box: Box, frame: ExportedFrame) -> str:
    x, y = (box.x_min + box.x_max) / 2, (box.y_min + box.y_max) / 2
    width, height = box.x_max - box.x_min, box.y_max - box.y_min
    values = (x / frame.width, y / frame.height, width / frame.width, height / frame.height)
    return f"{box.class_id} {' '.join(f'{value:.8f}' for value in values)}\n"
