"""Converts a prediction to ROS messages. `LABEL_OUTPUTS` holds all that depends on the kind of label."""

import array
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from sensor_msgs.msg import Image

from fal_core.annotations.labels import Box, Category, LabelKind, Mask, build_palette, get_label_kind
from fal_core.embeddings.quantization import DIMENSIONS
from fal_core.task import Prediction
from fal_msgs import msg
from fal_robot.collection.cache import ScoredFrame

if HAS_VISION_MSGS := importlib.util.find_spec("vision_msgs") is not None:
    from fal_robot.nodes import detections

PALETTE = [(80, 220, 60), (60, 140, 255), (255, 160, 40), (200, 80, 240), (40, 220, 240), (90, 90, 255)]


@dataclass(frozen=True)
class LabelTopic:
    """A per-camera topic that carries one kind of label."""

    name: str
    message_type: type
    depth: int
    build_message: Callable[[msg.Observation, Any], Any]  # from the observation and the label


@dataclass(frozen=True)
class LabelOutput:
    """How one kind of label is published. The functions take the label and the class names last."""

    build_fields: Callable[[Any, list[str]], dict[str, Any]]  # of an `Observation`
    draw_label: Callable[[np.ndarray, Any, list[str]], np.ndarray]  # may modify the image that it is given
    topic: LabelTopic | None = None


def build_observation(
    header: Any, scored_frame: ScoredFrame, prediction: Prediction, classes: list[str]
) -> msg.Observation:
    """Return the `Observation` of one frame, under its image's `header`."""
    height, width = scored_frame.frame.image.shape[:2]
    return msg.Observation(
        header=header,
        camera=scored_frame.camera,
        width=width,
        height=height,
        model=scored_frame.score.model,
        uncertainty=prediction.uncertainty,
        embedder=scored_frame.score.embedder,
        dimensions=DIMENSIONS,
        embedding=array.array("b", prediction.vectors),
        **LABEL_OUTPUTS[get_label_kind(prediction.label)].build_fields(prediction.label, classes),
    )


def build_debug_image(header: Any, image: np.ndarray, prediction: Prediction, classes: list[str]) -> Image:
    """Return a copy of the (height, width, 3) BGR `image` with the predicted label drawn on it."""
    output = LABEL_OUTPUTS[get_label_kind(prediction.label)]
    return build_image(header, output.draw_label(image.copy(), prediction.label, classes))


def build_image(header: Any, pixels: np.ndarray) -> Image:
    """Convert uint8 `pixels` of shape (height, width, 3) to bgr8, or of shape (height, width) to mono8."""
    height, width = pixels.shape[:2]
    encoding, data = "bgr8" if pixels.ndim == 3 else "mono8", array.array("B", pixels.tobytes())
    return Image(header=header, height=height, width=width, encoding=encoding, step=pixels[0].size, data=data)


def _build_box_fields(boxes: list[Box], classes: list[str]) -> dict[str, Any]:
    return {"boxes": [msg.Box(**box._asdict(), class_name=classes[box.class_id]) for box in boxes]}


def _build_category_fields(category: Category, classes: list[str]) -> dict[str, Any]:
    return {"class_name": classes[category.class_id], "class_score": category.score}


def _draw_boxes(image: np.ndarray, boxes: list[Box], classes: list[str]) -> np.ndarray:
    for box in boxes:
        left, top, right, bottom = map(round, box[:4])
        cv2.rectangle(image, (left, top), (right, bottom), _get_color(box.class_id), _get_thickness(image))
        _draw_caption(image, box, classes, left, top)
    return image


def _draw_category(image: np.ndarray, category: Category, classes: list[str]) -> np.ndarray:
    _draw_caption(image, category, classes, 3, 0)
    return image


def _draw_mask(image: np.ndarray, mask: Mask, classes: list[str]) -> np.ndarray:
    return cv2.addWeighted(image, 0.5, build_palette()[:, ::-1][mask.pixels], 0.5, 0)


def _draw_caption(image: np.ndarray, item: Box | Category, classes: list[str], left: int, top: int) -> None:
    text, thickness = f"{classes[item.class_id]} {item.score:.2f}", _get_thickness(image)
    origin, color = (left, max(top - 3, 10 * thickness)), _get_color(item.class_id)
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.4 * thickness, color, thickness)


def _get_color(class_id: int) -> tuple[int, int, int]:
    return PALETTE[class_id % len(PALETTE)]


def _get_thickness(image: np.ndarray) -> int:
    return max(1, image.shape[1] // 640)


_DETECTIONS_TOPIC = (
    LabelTopic(
        "detections",
        detections.Detection2DArray,
        10,
        lambda observation, _: detections.from_observation(observation),
    )
    if HAS_VISION_MSGS
    else None
)
_MASK_TOPIC = LabelTopic(
    "mask", Image, 1, lambda observation, mask: build_image(observation.header, mask.pixels)
)

LABEL_OUTPUTS: dict[LabelKind, LabelOutput] = {
    "boxes": LabelOutput(_build_box_fields, _draw_boxes, _DETECTIONS_TOPIC),
    "class": LabelOutput(_build_category_fields, _draw_category),
    "mask": LabelOutput(lambda mask, classes: {}, _draw_mask, _MASK_TOPIC),
}
