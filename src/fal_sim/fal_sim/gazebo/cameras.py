"""Pauses and resumes a running world, and reads its cameras' frames with their ground-truth boxes.

This uses the `gz` command, which every install has. The Python bindings are often missing.
"""

import base64
import contextlib
import json
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from fal_core.annotations.boxes import Box, clip_boxes
from fal_core.images.frames import Frame
from fal_core.utils.processes import start_child, stop_children
from fal_sim.errors import STALL_TIMEOUT_SECONDS, SimulationError
from fal_sim.gazebo import world

MIN_BOX_SIDE = 6  # pixels; a person would not label a narrower box

Message = dict[str, Any]  # protobuf as JSON, which omits every field that is zero


class View(NamedTuple):
    """One frame of a Gazebo camera, with its ground truth in pixels."""

    camera: str
    frame: Frame
    boxes: list[Box]


class CameraReader:
    """Subscribes to the cameras in `names`. Gazebo renders only subscribed cameras, so close it when done."""

    def __init__(self, names: list[str]) -> None:
        self.boxes_by_frame_id: dict[str, list[Box]] = {}
        self._names = names
        self._unpaired_messages: dict[tuple[str, int, int], Message] = {}
        self._views: queue.SimpleQueue[View] | None = None
        self._echo_processes = [
            self._start_echo(camera, topic) for camera in names for topic in ("image_raw", "boxes")
        ]

    def close(self) -> None:
        stop_children(self._echo_processes)

    def capture_views(self, frame_count: int, wait: Callable[[float], None] = time.sleep) -> Iterator[View]:
        """Run the world until each camera has yielded `frame_count` views, and then pause it.

        `wait` is called with a timeout in seconds whenever no view is available.
        """
        self._views, remaining_counts = queue.SimpleQueue(), dict.fromkeys(self._names, frame_count)
        set_paused(False)
        changed_at = time.monotonic()
        while any(remaining_counts.values()):
            if time.monotonic() - changed_at > STALL_TIMEOUT_SECONDS or any(
                process.poll() is not None for process in self._echo_processes
            ):
                raise SimulationError("Gazebo's cameras stopped publishing frames")
            if self._views.empty():
                wait(0.05)
            elif remaining_counts[(view := self._views.get()).camera]:
                remaining_counts[view.camera] -= 1
                yield view
                changed_at = time.monotonic()
        self._views = None
        set_paused(True)

    def _start_echo(self, camera: str, topic: str) -> subprocess.Popen[bytes]:
        command = ["gz", "topic", "--echo", "--json-output", "--topic", f"/{camera}/camera/{topic}"]
        process = start_child(command, stdout=subprocess.PIPE)
        threading.Thread(target=self._read_messages, args=(camera, process.stdout), daemon=True).start()
        return process

    def _read_messages(self, camera: str, lines: Iterator[bytes]) -> None:
        for line in lines:
            # Skips warnings, and a line that `close` truncated.
            if line.startswith(b"{") and line.endswith(b"}\n"):
                self._match_message(camera, json.loads(line))

    def _match_message(self, camera: str, message: Message) -> None:
        """Join an image with its boxes. The two messages have the same stamp, and arrive in either order."""
        stamp = message["header"]["stamp"]
        key = (camera, int(stamp.get("sec", 0)), stamp.get("nsec", 0))
        if self._unpaired_messages.setdefault(key, message) is not message:
            merged = self._unpaired_messages.pop(key) | message
            view = View(camera, _parse_frame(merged), _parse_boxes(merged))
            self.boxes_by_frame_id[view.frame.id] = view.boxes
            if (views := self._views) is not None:
                views.put(view)


def capture_survey() -> Iterator[View]:
    """Yield the validation views, from all around the held-out hall."""
    with contextlib.closing(CameraReader(list(world.SURVEY_CAMERAS))) as reader:
        # Buffered, so that the world does not keep running while the caller stores them.
        views = list(reader.capture_views(world.SURVEY_FRAMES))
    yield from views


def set_paused(paused: bool) -> None:
    """Pause or resume the world, and retry while it is still loading."""
    command = ["gz", "service", "--service", f"/world/{world.WORLD_NAME}/control", "--timeout", "5000"]
    command += ["--reqtype", "gz.msgs.WorldControl", "--reptype", "gz.msgs.Boolean"]
    command += ["--req", f"pause: {json.dumps(paused)}"]
    deadline = time.monotonic() + STALL_TIMEOUT_SECONDS
    while b"true" not in (result := subprocess.run(command, capture_output=True)).stdout:
        if result.returncode or time.monotonic() > deadline:
            raise SimulationError(f"Gazebo did not respond: {result.stderr.decode(errors='replace').strip()}")


def _parse_frame(message: Message) -> Frame:
    pixels = np.frombuffer(base64.b64decode(message["data"]), np.uint8)
    return Frame(cv2.cvtColor(pixels.reshape(message["height"], message["width"], 3), cv2.COLOR_RGB2BGR))


def _parse_boxes(message: Message) -> list[Box]:
    boxes = []
    for annotation in message.get("annotatedBox", []):
        min_corner, max_corner = (annotation["box"].get(corner, {}) for corner in ("minCorner", "maxCorner"))
        # Gazebo's maxCorner is inclusive, and its labels start at 1.
        sides = (
            min_corner.get("x", 0),
            min_corner.get("y", 0),
            max_corner.get("x", 0) + 1,
            max_corner.get("y", 0) + 1,
        )
        boxes.append(Box(*sides, annotation["label"] - 1))
    return [
        box
        for box in clip_boxes(boxes, message["width"], message["height"])
        if min(box.x_max - box.x_min, box.y_max - box.y_min) >= MIN_BOX_SIDE
    ]
