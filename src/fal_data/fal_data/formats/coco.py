"""COCO datasets: JSON annotation files, and the images that they reference."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from fal_core.annotations.boxes import Box
from fal_core.config.files import validate_config
from fal_core.errors import InputError
from fal_data.formats import shapes
from fal_data.formats.base import Dataset, ExportedFrame, LabeledImage, ReadOptions, UnlabeledImage
from fal_data.formats.file_names import ImageFinder, find_frame_ids, parse_image_reference
from fal_data.formats.files import read_head, read_json

FILE_PATTERNS = ("*coco*.json", "instances*.json", "result.json", "annotations.json", "labels.json")
# Files without boxes. notes.json is the class list of Label Studio's YOLO export.
IGNORED_PREFIXES = ("captions", "person_keypoints", "panoptic", "image_info", "notes.json")
DEFAULT_SUBSET = "default"


class _Schema(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True)


class _Image(_Schema):
    id: str
    file_name: str
    width: float | None = Field(None, ge=0)
    height: float | None = Field(None, ge=0)


class _Category(_Schema):
    id: str
    name: str


def _discard_non_mapping(attributes: object) -> object:
    return attributes if isinstance(attributes, dict) else {}  # some datasets store a list under this key


class _Attributes(_Schema):
    rotation: float = 0.0  # in degrees; CVAT's bbox is the box before rotation


class _Annotation(_Schema):
    image_id: str
    category_id: str | None = None
    attributes: Annotated[_Attributes, BeforeValidator(_discard_non_mapping)] = _Attributes()
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = False


class _Coco(_Schema):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def find_annotation_files(source: Path) -> list[Path]:
    """Return the COCO files in the directory `source`, or `source` itself if it is a JSON file."""
    if not source.is_dir():
        return [source] if source.suffix.lower() == ".json" else []
    patterns = ["annotations/*.json", *(f"{prefix}{name}" for prefix in ("", "*/") for name in FILE_PATTERNS)]
    files = {file for pattern in patterns for file in source.glob(pattern) if not file.name.startswith(".")}
    files = {file for file in files or source.glob("*.json") if not file.name.startswith(IGNORED_PREFIXES)}
    return sorted(file for file in files if _has_coco_keys(file))


def _has_coco_keys(file: Path) -> bool:
    head = read_head(file)
    return head.startswith(b"{") and bool(
        re.search(rb'"(images|annotations|categories|licenses)"\s*:\s*\[', head)
    )


def read_coco(source: Path, options: ReadOptions) -> Dataset:
    """Read the COCO files in `source`. If there are several, each file's path determines its split."""
    files = find_annotation_files(source)
    file_splits = {file: _infer_split(file) if len(files) > 1 else "train" for file in files}
    documents = {
        file: validate_config(_Coco, read_json(file), f"{file} is not COCO")
        for file in files
        if options.include_test or file_splits[file] != "test"
    }
    splits: dict[str, list[LabeledImage]] = {"train": [], "val": [], "test": []}
    unlabeled = []
    for file, document in documents.items():
        labeled, invalid = _read_images(document, file, options)
        splits[file_splits[file]] += labeled
        unlabeled += invalid
    classes = options.class_map.classes
    return Dataset(
        files[0].parent, "boxes", classes, splits["train"], splits["val"], splits["test"], unlabeled
    )


def _infer_split(file: Path) -> str:
    match = re.search(
        r"(?<![a-z])(val|valid|validation|test)(?![a-z])", f"{file.stem} {file.parent.name}".lower()
    )
    return "train" if match is None else "test" if match[1] == "test" else "val"


def _get_used_categories(document: _Coco, file: Path) -> dict[str, str]:
    """Return names by category id. Unused categories, such as Roboflow's first, need not match a class."""
    names = {category.id: category.name for category in document.categories}
    used_ids = {
        annotation.category_id for annotation in document.annotations if annotation.category_id is not None
    }
    if unlisted_ids := sorted(used_ids - names.keys()):
        raise InputError(f"{file}: boxes have category {unlisted_ids[0]}, which 'categories' does not list")
    return {category_id: name for category_id, name in names.items() if category_id in used_ids}


def _read_images(
    document: _Coco, file: Path, options: ReadOptions
) -> tuple[list[LabeledImage], list[UnlabeledImage]]:
    class_map = options.class_map
    class_ids = {
        key: class_map.resolve_id(name) for key, name in _get_used_categories(document, file).items()
    }
    class_map.check_unknown_names(file)
    boxes, invalid_image_ids = defaultdict(list), set()
    for annotation in document.annotations:
        if annotation.category_id is None:
            invalid_image_ids.add(annotation.image_id)
        elif not annotation.iscrowd:
            x, y, width, height = annotation.bbox
            bounds = shapes.compute_box_bounds(x, y, x + width, y + height, annotation.attributes.rotation)
            boxes[annotation.image_id].append(Box(*bounds, class_ids[annotation.category_id]))
    image_ids = {image.id for image in document.images}
    if len(image_ids) < len(document.images) or not boxes.keys() | invalid_image_ids <= image_ids:
        raise InputError(f"{file}: 'images' must list each image_id of the boxes, and each id once")

    root = options.image_directory or (
        file.parent.parent if file.parent.name == "annotations" else file.parent
    )
    subset = file.stem.removeprefix("instances_")
    subdirectories = [subset, f"images/{subset}", "", "images", "data"]
    finder = ImageFinder(root, subdirectories, is_explicit_root=bool(options.image_directory))
    named_images = [(parse_image_reference(image.file_name), image) for image in document.images]
    has_fleet_frames = any(find_frame_ids(name) for name, _ in named_images)
    covered_classes = frozenset(category.name for category in document.categories)
    labeled, invalid = [], []
    for name, image in named_images:
        if image.id in invalid_image_ids:
            invalid.append(UnlabeledImage(name, "held", "a box has no class"))
            continue
        if (path := finder.find_image(name)) is None and not has_fleet_frames:
            raise InputError(
                f"{file} references {name}, which matches no unique image in {root}; use --images"
            )
        size = (image.width, image.height) if image.width and image.height else None
        labeled.append(
            LabeledImage(
                path or Path(name),
                boxes[image.id],
                size,
                has_pixels=bool(path),
                covered_classes=covered_classes,
            )
        )
    return labeled, invalid


def write_coco(output_directory: Path, frames: Iterable[ExportedFrame], classes: list[str]) -> None:
    """Write `images/SPLIT/` and `annotations/instances_SPLIT.json` for each split."""
    # CVAT rejects an id of 0. Some versions also require info, licenses and segmentation, even if empty.
    categories = [{"id": index, "name": name} for index, name in enumerate(classes, 1)]
    documents: dict[str, dict[str, list[Any]]] = {}
    for frame in frames:
        split = frame.split or DEFAULT_SUBSET
        frame.write_image(output_directory / "images" / split)
        document = documents.setdefault(split, {"images": [], "annotations": [], "categories": categories})
        image_id = len(document["images"]) + 1
        document["images"].append(
            {"id": image_id, "file_name": f"{frame.name}.jpg", "width": frame.width, "height": frame.height}
        )
        for box in frame.boxes:
            width, height = box.x_max - box.x_min, box.y_max - box.y_min
            document["annotations"].append(
                {
                    "id": len(document["annotations"]) + 1,
                    "image_id": image_id,
                    "category_id": box.class_id + 1,
                    "bbox": [box.x_min, box.y_min, width, height],
                    "area": width * height,
                    "iscrowd": 0,
                    "segmentation": [],
                }
            )
    (output_directory / "annotations").mkdir(exist_ok=True)
    for split, document in documents.items():
        text = json.dumps({"info": {}, "licenses": [], **document})
        (output_directory / f"annotations/instances_{split}.json").write_text(text)
