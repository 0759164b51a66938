"""Selects the effective annotation of a Label Studio task, and converts it to a label."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import Category, Label, LabelKind
from fal_data.formats import shapes
from fal_data.formats.base import (
    ClassMap,
    InvalidAnnotationError,
    LabeledImage,
    UnlabeledImage,
    resolve_category,
)

CLASS_KEYS = AliasChoices("rectanglelabels", "polygonlabels", "ellipselabels", "labels")


class _Schema(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class _Value(_Schema):
    """A shape, in percent of the image size, or a choice."""

    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    x_radius: float | None = Field(None, alias="radiusX")
    y_radius: float | None = Field(None, alias="radiusY")
    rotation: float | None = None
    points: list[tuple[float, float]] | None = None
    names: list[str] | None = Field(None, validation_alias=CLASS_KEYS)
    choices: list[str] | None = None
    freeform_shape: Any = Field(None, validation_alias=AliasChoices("rle", "imageDataURL", "vertices"))


class _Result(_Schema):
    value: _Value = _Value()
    original_width: float | None = None
    original_height: float | None = None


class _Review(_Schema):
    accepted: bool | None = None
    created_at: datetime | None = None


class Annotation(_Schema):
    """One labeler's submission for a task."""

    id: str | None = None
    result: list[_Result] | None = None
    was_cancelled: bool | None = Field(False, validation_alias=AliasChoices("was_cancelled", "skipped"))
    created_at: datetime | None = None
    updated_at: datetime | None = None
    lead_time: float | None = 0.0  # seconds in the editor; None if it was never opened
    parent_prediction: Any = None
    is_min: bool = False  # from JSON-MIN, where only `lead_time` can identify a bulk copy
    last_action: str | None = None
    reviews: list[_Review] | None = None

    @property
    def timestamp(self) -> float:
        """The time of the last change in Unix seconds, or 0 if it is unknown."""
        return _to_timestamp(self.updated_at or self.created_at)

    @property
    def is_bulk_copy(self) -> bool:
        """Whether "Create Annotations From Predictions" created it, and nobody has submitted it since."""
        return self.last_action == "prediction" or (bool(self.parent_prediction) and self.lead_time is None)

    @property
    def is_rejected(self) -> bool:
        """Whether the latest review rejected it, and it has not been edited since."""
        if self.last_action or not self.reviews:
            return self.last_action == "rejected"
        review = max(reversed(self.reviews), key=lambda review: _to_timestamp(review.created_at))
        return review.accepted is False and not 0 < _to_timestamp(review.created_at) < self.timestamp - 1


class Task(_Schema):
    """One image in a Label Studio project, with its annotations."""

    data: dict[str, Any] = {}
    annotations: list[Annotation] | None = Field(
        None, validation_alias=AliasChoices("annotations", "completions")
    )


def _to_timestamp(value: datetime | None) -> float:
    return value.timestamp() if value else 0.0


def _select_annotation(annotations: list[Annotation]) -> Annotation | None:
    submitted = [
        annotation
        for annotation in annotations
        if not (annotation.was_cancelled or annotation.is_bulk_copy or annotation.is_rejected)
    ]
    return max(reversed(submitted), key=lambda annotation: annotation.timestamp, default=None)


def resolve_annotations(
    name: str, annotations: list[Annotation], kind: LabelKind, class_map: ClassMap
) -> LabeledImage | UnlabeledImage:
    """Label the image `name` with the latest annotation that a person submitted and no reviewer rejected.

    Boxes are in fractions of the image size, and the result has no pixels.
    """
    if (selected := _select_annotation(annotations)) is None:
        if any(annotation.is_rejected for annotation in annotations):
            return UnlabeledImage(name, "held", "a reviewer rejected it")
        is_skipped = any(annotation.was_cancelled for annotation in annotations)
        return UnlabeledImage(name, "skipped" if is_skipped else "waiting")
    try:
        label = _LABEL_PARSERS[kind](selected.result or [], class_map)
    except InvalidAnnotationError as error:
        return UnlabeledImage(name, "held", str(error))
    may_be_bulk_copy = selected.is_min and selected.lead_time is None
    return LabeledImage(Path(name), label, has_pixels=False, reviewed=not may_be_bulk_copy)


def _parse_category(results: list[_Result], class_map: ClassMap) -> Category:
    image_values = [result.value for result in results if result.value.x is None and not result.value.points]
    return resolve_category([name for value in image_values for name in value.choices or []], class_map)


def _parse_boxes(results: list[_Result], class_map: ClassMap) -> list[Box]:
    if any(result.value.freeform_shape for result in results):
        raise InvalidAnnotationError("it has a brush stroke or a vector, and the fleet needs boxes")
    # Label Studio repeats a region, without a class, for each additional control that applies to it.
    names_by_bounds: dict[shapes.Bounds, list[str]] = defaultdict(list)
    for result in results:
        if bounds := _compute_bounds(result):
            if len(names := result.value.names or []) > 1:
                raise InvalidAnnotationError(f"a box has several classes, {names}")
            names_by_bounds[bounds] += [name.strip() for name in names if name.strip()]
    for (left, top, right, bottom), names in names_by_bounds.items():
        if not names and left < right and top < bottom:
            raise InvalidAnnotationError("a box has no class")
    if not names_by_bounds and any(result.value.x is not None for result in results):
        raise InvalidAnnotationError("it has key points and no box")
    return [
        Box(*bounds, class_map.resolve_id(name))
        for bounds, names in names_by_bounds.items()
        for name in names
    ]


_LABEL_PARSERS: dict[LabelKind, Callable[[list[_Result], ClassMap], Label]] = {
    "boxes": _parse_boxes,
    "class": _parse_category,
}


def _compute_bounds(result: _Result) -> shapes.Bounds | None:
    """Return bounds in fractions of the upright image, whatever the view's rotation. None if not a region."""
    value, degrees = result.value, result.value.rotation or 0.0
    # Rotation applies in pixels, where one percent of the width differs from one percent of the height.
    x_scale, y_scale = result.original_width or 1, result.original_height or 1
    if degrees % 360 and not (result.original_width and result.original_height):
        raise InvalidAnnotationError("a box is rotated, and original_width or original_height is missing")
    if value.points:
        bounds = shapes.compute_bounds([(x * x_scale, y * y_scale) for x, y in value.points])
    elif value.x is None or value.y is None:
        if value.names is not None and (value.width, value.height) != (None, None):
            raise InvalidAnnotationError("a box has no position")
        return None
    elif value.x_radius is not None and value.y_radius is not None:
        bounds = shapes.compute_ellipse_bounds(
            value.x * x_scale, value.y * y_scale, value.x_radius * x_scale, value.y_radius * y_scale, degrees
        )
    elif value.width is not None and value.height is not None:
        x, y = value.x * x_scale, value.y * y_scale
        bounds = shapes.compute_box_bounds(
            x, y, x + value.width * x_scale, y + value.height * y_scale, degrees, pivot=(x, y)
        )
    elif value.names is not None:
        raise InvalidAnnotationError("a box has no size")
    else:
        return None
    left, top, right, bottom = (coordinate / 100 for coordinate in bounds)
    return left / x_scale, top / y_scale, right / x_scale, bottom / y_scale
