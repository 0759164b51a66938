"""The request body that carries a label, and its conversion to a `Label`."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import (
    IGNORE_INDEX,
    LABEL_TYPES,
    MAX_BOXES,
    MAX_CLASSES,
    Category,
    Label,
    LabelKind,
    Mask,
)
from fal_core.errors import InputError
from fal_core.images.frames import check_size

LABEL_FIELDS = [label_type.api_field for label_type in LABEL_TYPES.values()]


class NamedBox(BaseModel):
    """A box in frame pixels."""

    model_config = ConfigDict(allow_inf_nan=False)

    class_name: str
    x_min: float
    y_min: float
    x_max: float
    y_max: float


class LabelBody(BaseModel):
    """A label with exactly one of `boxes`, `class_name` and `mask`, depending on the fleet's task."""

    boxes: list[NamedBox] | None = Field(None, max_length=MAX_BOXES)
    class_name: str | None = None
    mask: Base64Bytes | None = None
    covered_classes: list[str] | None = Field(
        None, max_length=MAX_CLASSES, description="The classes that the label is complete for; by default all"
    )
    author: str = Field("operator", max_length=100)
    replaces: int | None = Field(None, description="Reject with 409 unless the label still has this version")

    def to_label(self, kind: LabelKind, class_ids: Mapping[str, int]) -> Label:
        """Return the label, which must be of `kind`. `class_ids` is keyed by class name."""
        expected_field = LABEL_TYPES[kind].api_field
        given_fields = [name for name in LABEL_FIELDS if getattr(self, name) is not None]
        if given_fields != [expected_field]:
            raise InputError(
                f"a label of this fleet must have {expected_field!r} and no other field of {LABEL_FIELDS},"
                f" but it has {given_fields}"
            )
        return _DECODERS[kind](getattr(self, expected_field), class_ids)

    def get_covered_ids(self, class_ids: Mapping[str, int]) -> list[int]:
        """Return the ids of `covered_classes`, or of all classes. `class_ids` is keyed by class name."""
        names = class_ids if self.covered_classes is None else self.covered_classes
        return [_get_class_id(name, class_ids) for name in names]


def _get_class_id(name: str, class_ids: Mapping[str, int]) -> int:
    if name not in class_ids:
        raise InputError(f"the fleet has no class {name!r}; it has {list(class_ids)}")
    return class_ids[name]


def _decode_category(class_name: str, class_ids: Mapping[str, int]) -> Category:
    return Category(_get_class_id(class_name, class_ids))


def _decode_boxes(boxes: list[NamedBox], class_ids: Mapping[str, int]) -> list[Box]:
    return [_decode_box(box, class_ids) for box in boxes]


def _decode_box(box: NamedBox, class_ids: Mapping[str, int]) -> Box:
    # A box dragged up or to the left has its corners swapped.
    (x_min, x_max), (y_min, y_max) = sorted((box.x_min, box.x_max)), sorted((box.y_min, box.y_max))
    return Box(x_min, y_min, x_max, y_max, _get_class_id(box.class_name, class_ids))


def _to_single_channel(image: Image.Image) -> np.ndarray | None:
    pixels = np.asarray(image)
    if image.mode in ("RGB", "RGBA") and (pixels[..., :3] == pixels[..., :1]).all():
        return np.ascontiguousarray(pixels[..., 0])  # a browser canvas encodes grayscale as RGB or RGBA
    return pixels if image.mode in ("L", "P") else None


def _decode_mask(png: bytes, class_ids: Mapping[str, int]) -> Mask:
    try:
        with Image.open(io.BytesIO(png), formats=["PNG"]) as image:
            check_size(*image.size)
            pixels = _to_single_channel(image)
    except InputError:
        raise
    except Exception:  # Pillow's decoders raise many exception types
        pixels = None
    if pixels is None:
        raise InputError("`mask` must be a base64-encoded 8-bit grayscale or indexed PNG")
    class_count = max(class_ids.values()) + 1
    if (unknown := pixels[(pixels >= class_count) & (pixels != IGNORE_INDEX)]).size:
        raise InputError(f"`mask` has pixels of value {unknown[0]}, but the fleet has {class_count} classes")
    return Mask(pixels)


_DECODERS: dict[LabelKind, Callable[[Any, Mapping[str, int]], Label]] = {
    "boxes": _decode_boxes,
    "class": _decode_category,
    "mask": _decode_mask,
}
