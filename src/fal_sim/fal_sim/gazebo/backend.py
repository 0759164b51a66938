"""The Gazebo simulation backend."""

import signal
from collections.abc import Callable, Iterable
from typing import NoReturn

from fal_core.annotations.labels import Label
from fal_sim.backend import SimulationBackend
from fal_sim.gazebo import cameras
from fal_sim.names import RAW_CAMERA_TOPIC, make_robot_names
from fal_sim.playback import LabeledFrame
from fal_sim.scenarios import SCENE_FRAMES_PER_ROUND


class GazeboBackend(SimulationBackend):
    """Runs the world while a round collects frames, and pauses it between rounds."""

    def __init__(self, robot_count: int) -> None:
        super().__init__("director", make_robot_names(robot_count))
        self._camera_reader = cameras.CameraReader(self.robots)

    def get_ground_truth(self, frame_id: str) -> Label | None:
        return self._camera_reader.boxes_by_frame_id.get(frame_id)

    def get_validation_frames(self) -> Iterable[LabeledFrame]:
        return ((view.frame, view.boxes, view.camera) for view in cameras.capture_survey())

    def is_connected(self, robot: str) -> bool:
        topics = (f"/{robot}/{topic}" for topic in (RAW_CAMERA_TOPIC, "pose", "cmd_vel"))
        is_bridged = all(self.count_publishers(topic) and self.count_subscribers(topic) for topic in topics)
        return is_bridged and super().is_connected(robot)

    def count_round_frames(self, round_index: int) -> int:
        return SCENE_FRAMES_PER_ROUND * len(self.robots)

    def play_round(self, round_index: int, on_frame: Callable[[], None]) -> None:
        for _ in self._camera_reader.capture_views(SCENE_FRAMES_PER_ROUND, self.spin_once):
            on_frame()

    def run_forever(self) -> NoReturn:
        self._camera_reader.close()
        cameras.set_paused(False)
        while True:
            signal.pause()
