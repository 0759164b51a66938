"""The node that publishes frames on robots' camera topics, in lockstep or at their recorded times."""

import array
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from rclpy.time import Time
from sensor_msgs.msg import CompressedImage, Image

from fal_core.annotations.labels import Label
from fal_core.config.schema import get_robot_namespace
from fal_data.sources import TimestampedFrame
from fal_sim.backend import SimulationBackend
from fal_sim.names import RAW_CAMERA_TOPIC
from fal_sim.playback import LabeledFrame, Playback, Track
from fal_sim.scenarios import Scenario

OBSERVATION_TIMEOUT_SECONDS = 120.0
SETTLE_SECONDS = 2.0
EXTRA_FRAME_RATE_HZ = 5


class _RobotPublisher:
    """Publishes one robot's cameras. With no `rate`, each frame waits for the previous one's observation."""

    def __init__(self, node: SimulationBackend, robot: str, track: Track, rate: float | None) -> None:
        self._node, self._robot = node, robot
        self._rate = rate if track.is_timed else None
        self._publishers = {
            camera: node.create_publisher(
                Image if camera == RAW_CAMERA_TOPIC else CompressedImage,
                f"{get_robot_namespace(robot)}/{camera}",
                1,
            )
            for camera in track.cameras
        }

    @property
    def observation_count(self) -> int:
        return self._node.observation_counts[self._robot]

    def has_subscribers(self) -> bool:
        return all(publisher.get_subscription_count() for publisher in self._publishers.values())

    def play_frames(
        self, frames: Iterator[TimestampedFrame], on_frame: Callable[[], None]
    ) -> Iterator[float]:
        """Publish `frames` as a coroutine, which yields the maximum seconds to wait before resuming it."""
        due_at, previous_time_ns = time.monotonic(), None
        for timestamped in frames:
            if self._rate:
                if previous_time_ns is not None:
                    due_at += max(0, timestamped.time_ns - previous_time_ns) / 1e9 / self._rate
                previous_time_ns = timestamped.time_ns
                yield 0.0
                while (remaining_seconds := due_at - time.monotonic()) > 0:
                    yield remaining_seconds
            observation_count = self.observation_count
            self.publish_frame(timestamped)
            on_frame()
            if not self._rate:
                yield from self._wait_for_observation(observation_count, OBSERVATION_TIMEOUT_SECONDS)
                if self.observation_count == observation_count:
                    raise TimeoutError(
                        f"{self._robot} published no observation in {OBSERVATION_TIMEOUT_SECONDS:.0f} s"
                    )
        if self._rate:
            yield from self._wait_for_observation(self.observation_count, SETTLE_SECONDS)

    def _wait_for_observation(self, observation_count: int, timeout_seconds: float) -> Iterator[float]:
        deadline = time.monotonic() + timeout_seconds
        while (
            self.observation_count == observation_count
            and (remaining_seconds := deadline - time.monotonic()) > 0
        ):
            yield remaining_seconds

    def publish_frame(self, timestamped: TimestampedFrame) -> None:
        frame = timestamped.frame
        if timestamped.camera == RAW_CAMERA_TOPIC:
            height, width = frame.image.shape[:2]
            data = array.array("B", frame.image.tobytes())
            message = Image(height=height, width=width, encoding="bgr8", step=3 * width, data=data)
        else:
            message = CompressedImage(format="jpeg", data=array.array("B", frame.jpeg))
        is_valid_stamp = 0 < timestamped.time_ns < 2**31 * 10**9
        message.header.stamp = (Time(nanoseconds=timestamped.time_ns) if is_valid_stamp else Time()).to_msg()
        message.header.frame_id = "camera"
        self._publishers[timestamped.camera].publish(message)


class ReplayNode(SimulationBackend):
    """The simulation backend for recordings, datasets and the synthetic scene."""

    def __init__(self, playback: Playback, scenario: Scenario) -> None:
        super().__init__("replay", list(playback.tracks))
        self._playback, self._round_count = playback, scenario.rounds
        self._robot_publishers = {
            robot: _RobotPublisher(self, robot, track, scenario.rate)
            for robot, track in playback.tracks.items()
        }

    @property
    def has_ground_truth(self) -> bool:
        return self._playback.has_ground_truth

    def get_ground_truth(self, frame_id: str) -> Label | None:
        return self._playback.get_ground_truth(frame_id)

    def get_validation_frames(self) -> Iterable[LabeledFrame]:
        return self._playback.validation

    def is_connected(self, robot: str) -> bool:
        return self._robot_publishers[robot].has_subscribers() and super().is_connected(robot)

    def count_round_frames(self, round_index: int) -> int:
        return sum(
            track.get_partition_size(round_index, self._round_count)
            for track in self._playback.tracks.values()
        )

    def play_round(self, round_index: int, on_frame: Callable[[], None]) -> None:
        players = [
            self._robot_publishers[robot].play_frames(
                track.read_partition(round_index, self._round_count), on_frame
            )
            for robot, track in self._playback.tracks.items()
        ]
        while delays := {player: delay for player in players if (delay := next(player, None)) is not None}:
            players = list(delays)
            self.spin_once(min(0.1, *delays.values()))

    def run_forever(self) -> NoReturn:
        while True:
            for robot, track in self._playback.tracks.items():
                if timestamped := next(track.extra_frames, None):
                    self._robot_publishers[robot].publish_frame(timestamped)
            time.sleep(1 / EXTRA_FRAME_RATE_HZ)
