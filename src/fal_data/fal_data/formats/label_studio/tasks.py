"""Writes frames as Label Studio tasks."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import Category
from fal_data.formats.base import ExportedFrame
from fal_data.formats.data_urls import encode_data_url
from fal_data.formats.label_studio.config import LabelingInterface

FRAME_KEY = "fal_frame"
# An export has no class list, so a task's data records it.
CLASSES_KEY = "fal_classes"  # the classes of the labeling config
COVERAGE_KEY = "fal_covered_classes"  # those that the task's initial annotation covers, if not all
MODEL_VERSION = "fal"  # a project displays the predictions of one version, so all models share this one
MAX_UPLOAD_BYTES = 250 << 20  # Label Studio's default limit


def build_task(
    frame: ExportedFrame, frame_id: str, interface: LabelingInterface, image_url: str | None = None
) -> dict[str, Any]:
    """Return a task for `frame`. Its label is an annotation if the frame has a split, else a prediction.

    `image_url` is the URL prefix of the image file. Without it the image is embedded, so it needs no file
    server and is deleted with the task.
    """
    image = (
        f"{image_url}{frame.name}.jpg" if image_url else encode_data_url(frame.jpeg.read_bytes(), frame_id)
    )
    data = {FRAME_KEY: frame_id, CLASSES_KEY: interface.class_names, interface.image_key: image}
    if frame.covered_class_ids is not None:
        data[COVERAGE_KEY] = [interface.class_names[class_id] for class_id in sorted(frame.covered_class_ids)]
    task: dict[str, Any] = {"meta": {FRAME_KEY: frame_id}, "data": data}
    if frame.split:
        data["split"] = frame.split
        task["annotations"] = [
            {"result": _build_results(frame, interface), "ground_truth": False, "lead_time": 0}
        ]
    elif frame.label:
        task["predictions"] = [build_prediction(frame, interface)]
    return task


def build_prediction(frame: ExportedFrame, interface: LabelingInterface) -> dict[str, Any]:
    """Return the non-empty label of `frame` as a prediction, scored with its lowest confidence."""
    score = frame.label.score if isinstance(frame.label, Category) else min(box.score for box in frame.boxes)
    return {"model_version": MODEL_VERSION, "score": score, "result": _build_results(frame, interface)}


def _build_results(frame: ExportedFrame, interface: LabelingInterface) -> list[dict[str, Any]]:
    names = {"from_name": interface.control_name, "to_name": interface.image_name}
    if isinstance(frame.label, Category):
        return [
            {**names, "type": "choices", "value": {"choices": [interface.class_names[frame.label.class_id]]}}
        ]
    size = {"original_width": frame.width, "original_height": frame.height, "image_rotation": 0}
    return [
        {
            "id": f"box{index}",
            **names,
            "type": "rectanglelabels",
            **size,
            "value": _build_rectangle(box, frame, interface),
        }
        for index, box in enumerate(frame.boxes)
    ]


def _build_rectangle(box: Box, frame: ExportedFrame, interface: LabelingInterface) -> dict[str, Any]:
    # Percentages are rounded down, because Label Studio rejects a box that exceeds 100 by any amount.
    x, y, width, height = (
        int(1e8 * pixels / frame_size) / 1e6
        for pixels, frame_size in zip(
            (box.x_min, box.y_min, box.x_max - box.x_min, box.y_max - box.y_min),
            (frame.width, frame.height) * 2,
            strict=True,
        )
    )
    return {
        "x": x,
        "y": y,
        "width": width,
        "height": height,
        "rotation": 0,
        "rectanglelabels": [interface.class_names[box.class_id]],
    }


def write_tasks(output_file: Path, tasks: Iterable[dict[str, Any]]) -> None:
    """Write `tasks` as a JSON array, one at a time because they may embed images."""
    with output_file.open("w", encoding="utf-8") as stream:
        stream.write("[")
        for index, task in enumerate(tasks):
            stream.write((",\n" if index else "\n") + json.dumps(task))
        stream.write("\n]\n")
