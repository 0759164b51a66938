"""A subscription to a camera topic, whose type and reliability follow its publishers."""

import logging
import re
import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import SubscriptionEventCallbacks  # its own module differs by distro
from sensor_msgs.msg import CompressedImage, Image

from fal_data import cameras

OUTPUT_TOPIC_PATTERN = re.compile(r"/(debug_image|mask)(_\d+)?$")
IMAGE_TYPES = {cameras.IMAGE_TYPE: Image, cameras.COMPRESSED_IMAGE_TYPE: CompressedImage}
FRAME_TIMEOUT_SECONDS = 5.0
LOSS_ADVICE = (
    "Best effort loses large frames: make the publisher reliable, or run"
    " `sysctl -w net.core.rmem_max=16777216` and restart this robot."
)
NO_FRAMES_ADVICE = (
    "Check the camera and its driver. If that runs as another user or in another container, Fast DDS's"
    " shared memory cannot reach it: set FASTDDS_BUILTIN_TRANSPORTS=UDPv4 for this robot."
)
OVERRIDABLE_POLICIES = (QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH, QoSPolicyKind.DURABILITY)

log = logging.getLogger(__name__)


class CameraSubscription:
    """Holds the newest message of `topic`, and calls `on_message` with itself when one arrives."""

    def __init__(
        self,
        node: Node,
        topic: str,
        decoder: cameras.CameraDecoder,
        on_message: Callable[["CameraSubscription"], None],
    ) -> None:
        self.decoder = decoder
        self.latest_message: Any = None
        self.due_at = 0.0  # monotonic time at which the rate limit allows the next frame
        self.topic: str = node.resolve_topic_name(topic)
        self.received_count = 0
        self.lost_count = 0  # messages lost in transport, as the middleware counts them
        self.undecodable_count = 0
        self.decode_problem = ""  # of the latest frame
        self._node = node
        self._on_message = on_message
        self._subscription: Any = None
        self._subscribed_as: tuple[str, ReliabilityPolicy] | None = None
        self.publishers: list[Any] = []
        self._last_frame_at = time.monotonic()
        self._logged_problems: set[str] = set()

    def update_subscription(self) -> None:
        """Resubscribe if the publishers' type or reliability has changed. Call this periodically.

        Best effort loses most large frames, so it is used only if a publisher requires it.
        """
        self.publishers = self._node.get_publishers_info_by_topic(self.topic)
        image_publishers = [publisher for publisher in self.publishers if publisher.topic_type in IMAGE_TYPES]
        if image_publishers:
            is_reliable = all(
                camera.qos_profile.reliability == ReliabilityPolicy.RELIABLE for camera in image_publishers
            )
            reliability = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
            if (image_publishers[0].topic_type, reliability) != self._subscribed_as:
                self._create_subscription(image_publishers[0].topic_type, reliability)
        # Each kind of problem is logged once. /diagnostics always has the current one.
        problem = self.get_problem()
        if problem and (summary := problem.partition(":")[0]) not in self._logged_problems:
            self._logged_problems.add(summary)
            log.error("%s", problem)

    def get_idle_seconds(self) -> float:
        """Return the time since the last message, or since subscribing."""
        return time.monotonic() - self._last_frame_at

    @property
    def is_best_effort(self) -> bool:
        return self._subscribed_as is not None and self._subscribed_as[1] != ReliabilityPolicy.RELIABLE

    def get_problem(self) -> str:
        """Return why frames are missing or undecodable, or an empty string."""
        if self.get_idle_seconds() < FRAME_TIMEOUT_SECONDS:
            return self.decode_problem and f"Frames on {self.topic} are dropped: {self.decode_problem}"
        return " ".join(self.describe_missing_frames())

    def describe_missing_frames(self) -> tuple[str, str]:
        """Return the reason that no frame arrives, and advice on fixing it."""
        types = {publisher.topic_type for publisher in self.publishers}
        if types & IMAGE_TYPES.keys():
            advice = LOSS_ADVICE if self.is_best_effort else NO_FRAMES_ADVICE
            return f"No frames arrive on {self.topic}, though it has a publisher.", advice
        if any(name.endswith(cameras.VIDEO_TYPES) for name in types):
            return f"{self.topic} cannot be read:", f"{cameras.VIDEO_PACKETS_MESSAGE}."
        cause = (
            f"{self.topic} carries {min(types)}, not images" if types else f"Nothing publishes {self.topic}"
        )
        topics = ", ".join(list_image_topics(self._node)) or "none"
        return f"{cause}.", f"Set robot.cameras to an image topic. On the graph now: {topics}."

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._subscribed_as = None

    def _create_subscription(self, type_name: str, reliability: ReliabilityPolicy) -> None:
        self.close()
        self._subscription = self._node.create_subscription(
            IMAGE_TYPES[type_name],
            self.topic,
            self._handle_message,
            QoSProfile(depth=2, reliability=reliability),
            event_callbacks=SubscriptionEventCallbacks(message_lost=self._count_lost),
            qos_overriding_options=QoSOverridingOptions(OVERRIDABLE_POLICIES),
        )
        self._subscribed_as = (type_name, reliability)
        self._last_frame_at = time.monotonic()

    def _handle_message(self, message: Any) -> None:
        self.received_count += 1
        self._last_frame_at = time.monotonic()
        self.latest_message = message
        self._on_message(self)

    def _count_lost(self, event: Any) -> None:
        self.lost_count += event.total_count_change


def list_image_topics(node: Node) -> list[str]:
    """Return the image topics that have a publisher, excluding the robots' own outputs."""
    return sorted(
        name
        for name, types in node.get_topic_names_and_types()
        if IMAGE_TYPES.keys() & types
        and not OUTPUT_TOPIC_PATTERN.search(name)
        and node.count_publishers(name)
    )
