"""Checks of the middleware and the cameras, by a node that subscribes as the robot does."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rclpy.utilities import get_rmw_implementation_identifier

from fal_bringup.doctor import accelerator
from fal_bringup.doctor.finding import Finding
from fal_core.config.files import read_config
from fal_core.config.schema import MAX_CAMERAS, CameraOptions, RobotConfig
from fal_core.images.frames import FrameError, LevelMapper
from fal_data.cameras import CameraDecoder
from fal_robot.cameras import subscription
from fal_robot.nodes.parameters import declare_settings
from fal_ros import fleet, transports
from fal_ros.process import open_ros_context, spin_until_stopped

DISCOVERY_SECONDS = 5.0  # Fast DDS repeats a missed announcement after 3 s
MEASUREMENT_SECONDS = 3.0
DIAGNOSTICS_DEPTH = 1000  # every node on the graph may publish there
WARNING_LOSS_FRACTION, FAILING_LOSS_FRACTION = 0.05, 0.5
PROFILE_VARIABLES = (*transports.PROFILE_VARIABLES, "ZENOH_SESSION_CONFIG_URI")


def check_graph(config_path: Path | None, ros_args: Sequence[str]) -> Iterator[Finding]:
    """Check the middleware, and the cameras in the robot's `config_path` or else all on the graph."""
    config = read_config(RobotConfig, config_path) if config_path else None
    middleware = get_rmw_implementation_identifier()
    os.environ.update(transports.get_large_frame_environment(os.environ, middleware))
    with open_ros_context(ros_args):
        node = Node("doctor", namespace=config and config.namespace)
        yield _check_middleware(node, middleware)
        reports: list[DiagnosticArray] = []
        node.create_subscription(DiagnosticArray, "/diagnostics", reports.append, DIAGNOSTICS_DEPTH)
        time.sleep(DISCOVERY_SECONDS)
        settings = declare_settings(node, config).robot if config else None
        topics = settings.cameras if settings else subscription.list_image_topics(node)[:MAX_CAMERAS]
        configured_options = settings.camera_options if settings else {}
        options = {node.resolve_topic_name(topic): value for topic, value in configured_options.items()}
        monitors = [
            CameraMonitor(node, topic, options.get(node.resolve_topic_name(topic))) for topic in topics
        ]
        # A list rather than a generator, so that every monitor is updated.
        spin_until_stopped([node], lambda: not all([monitor.is_done() for monitor in monitors]))  # noqa: C419
        for monitor in monitors:
            yield from monitor.get_findings()
        if not monitors:
            yield Finding("camera", "ok", "No image topic is on the graph. A cloud needs none.")
        if settings and settings.take_turns:
            yield _check_turns(node)
        if config and (finding := _find_reported_runtime(reports, config.name)):
            yield finding


def _check_middleware(node: Node, name: str) -> Finding:
    for variable in PROFILE_VARIABLES:
        if (path := os.environ.get(variable)) and not Path(path).is_file():
            description = f"{variable} is {path}, which does not exist."
            return Finding("middleware", "failed", description, "Correct the path, or unset the variable.")
    return Finding("middleware", "ok", f"{name}, in domain {node.context.get_domain_id()}.")


def _find_reported_runtime(reports: list[DiagnosticArray], robot: str) -> Finding | None:
    """Assess the runtime in the latest model status of `robot`, or return None if it has published none."""
    for status in (status for report in reversed(reports) for status in report.status):
        values = {pair.key: pair.value for pair in status.values}
        if status.hardware_id == robot and {"model", "runtime"} <= values.keys():
            subject = f"Model {values['model']} of the running robot"
            if status.level != status.OK:
                description = f"{subject} fails on {values['runtime']}: {status.message}"
                return Finding(accelerator.CHECK_NAME, "failed", description, "Read the robot's log.")
            return accelerator.check_runtime(subject, values["runtime"])
    return None


def _check_turns(node: Node) -> Finding:
    if node.count_publishers(node.resolve_topic_name(fleet.ROUNDS.name)):
        return Finding("turns", "ok", "The cloud is on the ROS graph, so this robot takes its own turns.")
    return Finding(
        "turns",
        "warning",
        "The cloud is not on the ROS graph, so it takes this robot's turns.",
        "Give both one ROS distro, middleware and ROS_DOMAIN_ID, on a network that carries multicast."
        " For HTTPS alone, set robot.take_turns to false.",
    )


class CameraMonitor:
    """Measures the frame rate and frame loss of one camera topic."""

    def __init__(self, node: Node, topic: str, options: CameraOptions | None) -> None:
        options = options or CameraOptions()
        decoder = CameraDecoder(options.encoding, LevelMapper(options.levels))
        self._arrival_times: list[float] = []
        self._camera = subscription.CameraSubscription(
            node, topic, decoder, lambda _: self._arrival_times.append(time.monotonic())
        )

    def is_done(self) -> bool:
        """Update the subscription, and return whether the measurement has ended or cannot start."""
        self._camera.update_subscription()
        if self._arrival_times:
            return time.monotonic() - self._arrival_times[0] >= MEASUREMENT_SECONDS
        return bool(self._camera.get_problem())

    def get_findings(self) -> Iterator[Finding]:
        camera = self._camera
        if camera.latest_message is None:
            yield Finding("camera", "failed", *camera.describe_missing_frames())
            return
        try:
            height, width = camera.decoder.decode_message(camera.latest_message).image.shape[:2]
        except FrameError as error:
            fix = "If the driver reports the wrong encoding, override it in robot.camera_options."
            yield Finding("camera", "failed", f"Frames on {camera.topic} cannot be read: {error}", fix)
            return
        elapsed_seconds = self._arrival_times[-1] - self._arrival_times[0]
        rate = (
            f"{(len(self._arrival_times) - 1) / elapsed_seconds:.1f} frames a second"
            if elapsed_seconds
            else "one frame"
        )
        reliability = "best effort" if camera.is_best_effort else "reliable"
        description = f"{camera.topic}: {width}x{height}, {rate}, {reliability}."
        if len(camera.publishers) > 1:
            fix = "If these are different robots, give each camera a topic in its robot's namespace."
            yield Finding(
                "camera", "warning", f"{description} It has {len(camera.publishers)} publishers.", fix
            )
        else:
            yield Finding("camera", "ok", description)
        yield self._check_frame_loss()

    def _check_frame_loss(self) -> Finding:
        camera = self._camera
        sent_count = camera.received_count + camera.lost_count
        description = f"{camera.topic}: {camera.lost_count} of {sent_count} frames were lost."
        if camera.lost_count <= max(1, WARNING_LOSS_FRACTION * sent_count):
            return Finding("frame loss", "ok", description)
        fix = subscription.LOSS_ADVICE if camera.is_best_effort else "Raise the depth of the publisher's QoS."
        return Finding(
            "frame loss",
            "failed" if camera.lost_count > FAILING_LOSS_FRACTION * sent_count else "warning",
            description,
            fix,
        )
