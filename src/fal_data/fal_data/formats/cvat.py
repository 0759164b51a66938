"""CVAT's XML, version 1.1. "CVAT for images" is read and written, and "CVAT for video" is read."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement, indent

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import Category, Label, LabelKind
from fal_core.errors import InputError
from fal_data.formats import shapes
from fal_data.formats.base import (
    SPLITS,
    ClassMap,
    Dataset,
    ExportedFrame,
    InvalidAnnotationError,
    LabeledImage,
    ReadOptions,
    UnlabeledImage,
    resolve_category,
)
from fal_data.formats.file_names import ImageFinder, parse_image_reference
from fal_data.formats.files import iter_image_files, read_bounded, read_head

BOX_ATTRIBUTES = ("xtl", "ytl", "xbr", "ybr")
AREA_SHAPES = ("box", "polygon", "ellipse", "mask", "cuboid")
POINT_SHAPES = ("points", "polyline", "skeleton")  # may accompany a box, but are never converted to one
VIDEO_FRAME_PATTERN = re.compile(r"frame_(\d+)")
LABEL_LIST_FILENAME = "cvat-labels.json"


class _Image(NamedTuple):
    name: str
    subset: str
    size: tuple[float, float] | None
    elements: list[Element]  # its shapes and tags


def find_xml_files(source: Path) -> list[Path]:
    """Return the CVAT files in the directory `source`, or `source` itself if it is an XML file."""
    if not source.is_dir():
        return [source] if source.suffix.lower() == ".xml" else []
    files = sorted(file for file in source.glob("[!.]*") if file.suffix.lower() == ".xml" and file.is_file())
    return [file for file in files if re.search(rb"<annotations[\s>]", read_head(file))]


def detect_label_kind(files: list[Path]) -> LabelKind:
    """Return "class" if `files` have tags and no area shapes, and "boxes" otherwise."""
    tags = {element.tag for file in files for element in _parse_document(file).iterfind("*/*")}
    return "class" if "tag" in tags and tags.isdisjoint(AREA_SHAPES) else "boxes"


def read_cvat(source: Path, options: ReadOptions) -> Dataset:
    """Read the CVAT files in `source`. Subsets become splits, and area shapes become their bounding boxes."""
    files, class_map, parser = find_xml_files(source), options.class_map, _LABEL_PARSERS[options.kind]
    splits: dict[str, list[LabeledImage]] = {"train": [], "val": [], "test": []}
    unlabeled = []
    for file in files:
        root = options.image_directory or file.parent
        finder = ImageFinder(root, ["images", ""], is_explicit_root=bool(options.image_directory))
        document = _parse_document(file)
        declared_names = [
            name
            for label in document.iterfind("meta/*/labels/label")
            if label.findtext("type") not in parser.ignored_types
            and (name := label.findtext("name", "").strip())
        ]
        class_map.declare_names(declared_names)
        images = _list_images(document, file, root)
        # A file that another tool wrote may have no label list.
        covered_classes = frozenset(declared_names).union(
            shape.get("label", "").strip()
            for image in images
            for shape in image.elements
            if shape.tag in AREA_SHAPES
        )
        for image in images:
            try:
                label = parser.parse(image.elements, class_map)
            except InvalidAnnotationError as error:
                unlabeled.append(UnlabeledImage(image.name, "held", str(error)))
                continue
            except ValueError as error:
                raise InputError(f"{file}, image {image.name}: {error}") from None
            if label is None:
                unlabeled.append(UnlabeledImage(image.name, "waiting"))
                continue
            path = finder.find_image(f"{image.subset}/{image.name}") if image.subset else None
            path = path or finder.find_image(image.name)
            # CVAT sets source="auto" on the output of its models, and changes it when a person edits a shape.
            by_model = {element.get("source") for element in image.elements} == {"auto"}
            splits[SPLITS.get(image.subset.lower(), "train")].append(
                LabeledImage(
                    path or Path(image.name),
                    label,
                    image.size,
                    has_pixels=bool(path),
                    by_model=by_model,
                    covered_classes=covered_classes,
                    has_class_list=bool(declared_names),
                )
            )
        class_map.check_unknown_names(file)
    train, validation, test = splits.values()
    return Dataset(files[0].parent, options.kind, class_map.classes, train, validation, test, unlabeled)


def _parse_document(file: Path) -> Element:
    try:
        document: Element = fromstring(read_bounded(file))  # as bytes, because XML declares its own encoding
    except (ParseError, DefusedXmlException, LookupError) as error:
        raise InputError(f"{file} is not valid XML: {error}") from None
    if document.tag != "annotations":
        raise InputError(f"{file} is not CVAT XML: its root element is <{document.tag}>, not <annotations>")
    return document


def _list_images(document: Element, file: Path, image_directory: Path) -> list[_Image]:
    try:
        if document.find("image") is None:
            return list(_iter_video_frames(document, image_directory))
        return [
            _Image(
                parse_image_reference(_get_attribute(image, "name")),
                image.get("subset", ""),
                _get_size(image),
                list(image),
            )
            for image in document.iterfind("image")
        ]
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None


def _iter_video_frames(document: Element, image_directory: Path) -> Iterator[_Image]:
    """Match tracks to `frame_N` files by frame number.

    A task made of images is rejected, because no export records which image has which number.
    """
    files = [
        (int(match[1]), file)
        for file in iter_image_files(image_directory)
        if (match := VIDEO_FRAME_PATTERN.fullmatch(file.stem))
    ]
    files_by_number = dict(files)
    if not files or len(files_by_number) < len(files) or len(document.findall("meta/project/tasks/task")) > 1:
        raise ValueError(
            "it references no images. Export as 'CVAT for images'; 'CVAT for video' is supported only for a"
            " task of one video that was saved with its images"
        )
    elements_by_number = defaultdict(list)
    for track in document.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            if shape.get("outside") != "1":
                shape.set("label", track.get("label", ""))
                elements_by_number[int(_get_number(shape, "frame"))].append(shape)
    size = None
    if (original_size := document.find("meta//original_size")) is not None:
        size = _get_size(Element("original_size", {child.tag: child.text or "" for child in original_size}))
    for number in sorted(files_by_number.keys() | elements_by_number.keys()):
        name = files_by_number[number].name if number in files_by_number else f"frame_{number:06}"
        yield _Image(name, "", size, elements_by_number[number])


def _parse_category(elements: list[Element], class_map: ClassMap) -> Category | None:
    names = [element.get("label", "").strip() for element in elements if element.tag == "tag"]
    return resolve_category([name for name in names if name], class_map) if names else None


def _parse_boxes(elements: list[Element], class_map: ClassMap) -> list[Box]:
    areas = [element for element in elements if element.tag in AREA_SHAPES]
    names = [shape.get("label", "").strip() for shape in areas]
    if not all(names):
        raise InvalidAnnotationError("a box has no class")
    if not areas and (
        tag := next((element.tag for element in elements if element.tag in POINT_SHAPES), None)
    ):
        raise InvalidAnnotationError(f"it has <{tag}> and no box")
    return [
        Box(*_compute_bounds(shape), class_map.resolve_id(name))
        for shape, name in zip(areas, names, strict=True)
    ]


class _LabelParser(NamedTuple):
    parse: Callable[[list[Element], ClassMap], Label | None]  # None if the image is not annotated
    ignored_types: tuple[str, ...]  # the types of CVAT labels that are not classes


_LABEL_PARSERS: dict[LabelKind, _LabelParser] = {
    "boxes": _LabelParser(_parse_boxes, (*POINT_SHAPES, "tag")),
    "class": _LabelParser(_parse_category, (*POINT_SHAPES, *AREA_SHAPES, "rectangle")),
}


def _compute_bounds(shape: Element) -> shapes.Bounds:
    degrees = _get_number(shape, "rotation") if shape.get("rotation") else 0.0
    if shape.tag == "box":
        left, top, right, bottom = (_get_number(shape, name) for name in BOX_ATTRIBUTES)
        return shapes.compute_box_bounds(left, top, right, bottom, degrees)
    if shape.tag == "ellipse":
        x, y, x_radius, y_radius = (_get_number(shape, name) for name in ("cx", "cy", "rx", "ry"))
        return shapes.compute_ellipse_bounds(x, y, x_radius, y_radius, degrees)
    if shape.tag == "mask":
        left, top, width, height = (_get_number(shape, name) for name in ("left", "top", "width", "height"))
        return left, top, left + width, top + height
    if shape.tag == "cuboid":
        corners = [f"{corner}{face}" for corner in ("tl", "bl", "tr", "br") for face in "12"]
        return shapes.compute_bounds(
            [(_get_number(shape, f"x{corner}"), _get_number(shape, f"y{corner}")) for corner in corners]
        )
    pairs = (point.partition(",") for point in _get_attribute(shape, "points").split(";"))
    return shapes.compute_bounds(
        [(_parse_number(x, "points"), _parse_number(y, "points")) for x, _, y in pairs]
    )


def _get_size(element: Element) -> tuple[float, float] | None:
    width, height = (_get_number(element, name) if element.get(name) else 0 for name in ("width", "height"))
    return (width, height) if width > 0 and height > 0 else None


def _get_attribute(element: Element, name: str) -> str:
    if not (text := element.get(name)):
        raise ValueError(f"a <{element.tag}> has no {name!r}")
    return text


def _get_number(element: Element, name: str) -> float:
    return _parse_number(_get_attribute(element, name), name)


def _parse_number(text: str, attribute_name: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"{attribute_name!r} has {text[:40]!r}, which is not a number")


def write_cvat(output_directory: Path, frames: Iterable[ExportedFrame], classes: list[str]) -> None:
    """Write `images/`, `annotations.xml`, and the label list for creating a CVAT project."""
    document = Element("annotations")
    SubElement(document, "version").text = "1.1"
    task = SubElement(SubElement(document, "meta"), "task")
    frame_count = SubElement(task, "size")
    SubElement(task, "mode").text = "annotation"
    labels = SubElement(task, "labels")
    for name in classes:
        label = SubElement(labels, "label")
        SubElement(label, "name").text = name
        SubElement(label, "attributes")
    for index, frame in enumerate(frames):
        frame.write_image(output_directory / "images" / frame.split)
        frame_count.text = str(index + 1)
        document.append(_build_image_element(index, frame, classes))
    indent(document)
    ElementTree(document).write(output_directory / "annotations.xml", "utf-8", xml_declaration=True)
    label_list = [{"name": name, "type": "any", "attributes": []} for name in classes]
    (output_directory / LABEL_LIST_FILENAME).write_text(
        json.dumps(label_list, ensure_ascii=False, indent=2), "utf-8"
    )


def _build_image_element(index: int, frame: ExportedFrame, classes: list[str]) -> Element:
    attributes = {"id": index, "name": f"{frame.name}.jpg", "width": frame.width, "height": frame.height}
    image = Element("image", {name: str(value) for name, value in attributes.items()})
    if frame.split:
        image.set("subset", frame.split)
    if isinstance(frame.label, Category):
        SubElement(image, "tag", label=classes[frame.label.class_id], source="file")
    for box in frame.boxes:
        corners = {name: f"{value:.2f}" for name, value in zip(BOX_ATTRIBUTES, box[:4], strict=True)}
        SubElement(
            image, "box", corners, label=classes[box.class_id], source="file", occluded="0", z_order="0"
        )
    return image
