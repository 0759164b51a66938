"""The interface between the simulation runner and a source of frames: a replay or Gazebo."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NoReturn

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from fal_core.annotations.labels import Label
from fal_core.config.schema import get_robot_namespace
from fal_msgs.msg import Observation
from fal_sim.playback import LabeledFrame


class SimulationBackend(Node, ABC):
    """A node that supplies camera frames to `robots`, and counts the observations that each publishes."""

    def __init__(self, name: str, robots: list[str]) -> None:
        super().__init__(name)
        self.robots = robots
        self.observation_counts: Counter[str] = Counter()
        for robot in robots:
            self.create_subscription(
                Observation,
                _get_observation_topic(robot),
                lambda _, robot=robot: self.observation_counts.update([robot]),
                100,
            )
        self._private_executor = SingleThreadedExecutor()
        self._private_executor.add_node(self)

    def spin_once(self, timeout_seconds: float) -> None:
        self._private_executor.spin_once(timeout_sec=timeout_seconds)

    def is_connected(self, robot: str) -> bool:
        """Return whether discovery has completed for the topics of `robot`."""
        return self.count_publishers(_get_observation_topic(robot)) > 0

    @property
    def has_ground_truth(self) -> bool:
        return True

    @abstractmethod
    def get_ground_truth(self, frame_id: str) -> Label | None:
        """Return the label of frame `frame_id`, or None if it is unknown."""

    @abstractmethod
    def get_validation_frames(self) -> Iterable[LabeledFrame]:
        """Return labeled frames that no robot receives."""

    @abstractmethod
    def count_round_frames(self, round_index: int) -> int:
        """Return the number of frames that all robots together receive in round `round_index`."""

    @abstractmethod
    def play_round(self, round_index: int, on_frame: Callable[[], None]) -> None:
        """Supply one round's frames, calling `on_frame` for each. Rounds must be played in order, from 0."""

    @abstractmethod
    def run_forever(self) -> NoReturn:
        """Keep supplying frames after the last round, at the rate of a real camera."""


def _get_observation_topic(robot: str) -> str:
    return f"{get_robot_namespace(robot)}/observations"
