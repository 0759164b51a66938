"""The table of label types, and functions that dispatch a label of any kind to its type."""

from typing import Any

from fal_core.annotations.base import MAX_CLASSES, LabelKind, LabelType
from fal_core.annotations.boxes import MAX_BOXES, Box, BoxesLabelType
from fal_core.annotations.category import Category, CategoryLabelType
from fal_core.annotations.mask import IGNORE_INDEX, Mask, MaskLabelType, build_palette

__all__ = [
    "IGNORE_INDEX",
    "LABEL_TYPES",
    "MAX_BOXES",
    "MAX_CLASSES",
    "Box",
    "Category",
    "Label",
    "LabelKind",
    "LabelType",
    "Mask",
    "build_palette",
    "count_boxes",
    "deserialize_label",
    "fit_label_to_frame",
    "get_boxes",
    "get_class_ids",
    "get_label_kind",
    "get_label_type",
    "is_same_label",
    "serialize_label",
    "to_api_fields",
]

Label = list[Box] | Category | Mask

LABEL_TYPES: dict[LabelKind, LabelType[Any]] = {
    label_type.kind: label_type for label_type in (BoxesLabelType(), CategoryLabelType(), MaskLabelType())
}


def get_label_type(label: Label) -> LabelType[Any]:
    """Return the label type that handles the Python type of `label`."""
    for label_type in LABEL_TYPES.values():
        if isinstance(label, label_type.python_type):
            return label_type
    raise TypeError(f"label must be a list of Box, a Category or a Mask, not {type(label).__name__}")


def get_label_kind(label: Label) -> LabelKind:
    """Return the key of `LABEL_TYPES` for `label`."""
    return get_label_type(label).kind


def get_class_ids(label: Label) -> set[int]:
    """Return the ids of the classes that occur in `label`."""
    return get_label_type(label).get_class_ids(label)


def get_boxes(label: Label | None) -> list[Box]:
    """Return the bounding boxes of `label`. The list is empty for a class, a mask or None."""
    return [] if label is None else get_label_type(label).get_boxes(label)


def count_boxes(label: Label | None) -> int:
    """Return the number of bounding boxes in `label`, which is 0 for a class, a mask or None."""
    return len(get_boxes(label))


def is_same_label(first: Label, second: Label, tolerance: float = 0.02) -> bool:
    """Compare two labels, ignoring confidences, box order and rounding of up to `tolerance` pixels."""
    label_type = get_label_type(first)
    return isinstance(second, label_type.python_type) and label_type.is_same(first, second, tolerance)


def fit_label_to_frame(label: Label, width: int, height: int) -> Label:
    """Clip boxes to a frame of `width` x `height` pixels, or resize a mask to it.

    Raises FrameError if a mask has a different aspect ratio.
    """
    return get_label_type(label).fit_to_frame(label, width, height)


def serialize_label(label: Label, with_scores: bool = False) -> Any:
    """Return the stored JSON form of `label`, including its confidences if `with_scores` is true."""
    return get_label_type(label).serialize_label(label, with_scores)


def deserialize_label(stored: Any) -> Label:
    """Return the label whose stored JSON form is `stored`. The structure of that form identifies its kind."""
    kind: LabelKind = "boxes" if isinstance(stored, list) else "mask" if "mask" in stored else "class"
    return LABEL_TYPES[kind].deserialize_label(stored)


def to_api_fields(label: Label, classes: list[str]) -> dict[str, Any]:
    """Return the fields of `label` in the HTTP API. `classes` has the class names, indexed by id."""
    return get_label_type(label).to_api_fields(label, classes)
