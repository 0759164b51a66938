"""Saves a running world's frames and their ground-truth boxes as a YOLO dataset."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fal_data.formats import ExportedFrame
from fal_data.formats.yolo import write_yolo
from fal_sim.gazebo import cameras, world
from fal_sim.names import CLASSES, make_robot_names
from fal_sim.robot_assignment import FRAME_TABLE_NAME

VALIDATION_FRAME_COUNT = len(world.SURVEY_CAMERAS) * world.SURVEY_FRAMES


def record_dataset(
    output_directory: Path, robot_count: int, frame_count: int, on_frame: Callable[[], None]
) -> None:
    """Write `frame_count` frames per robot as the training split, and the held-out hall's for validation."""
    table_lines = ["name,robot"]

    def export_views(split: str, views: Iterable[cameras.View], jpeg_path: Path) -> Iterator[ExportedFrame]:
        counts: Counter[str] = Counter()
        for camera, frame, boxes in views:
            counts[camera] += 1
            name = f"{camera}_{counts[camera]:06}"
            if split == "train":
                table_lines.append(f"{name},{camera}")
            jpeg_path.write_bytes(frame.jpeg)
            yield ExportedFrame(jpeg_path, name, world.WIDTH, world.HEIGHT, boxes, split)
            on_frame()

    def export_splits(jpeg_path: Path) -> Iterator[ExportedFrame]:
        yield from export_views("val", cameras.capture_survey(), jpeg_path)
        with contextlib.closing(cameras.CameraReader(make_robot_names(robot_count))) as reader:
            yield from export_views("train", reader.capture_views(frame_count), jpeg_path)

    with tempfile.TemporaryDirectory() as temporary_directory:
        write_yolo(output_directory, export_splits(Path(temporary_directory, "frame.jpg")), CLASSES)
    (output_directory / FRAME_TABLE_NAME).write_text("\n".join(table_lines) + "\n")
