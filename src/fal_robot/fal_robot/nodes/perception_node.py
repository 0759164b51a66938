"""The lifecycle node that runs the model on each camera's newest frame."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rclpy.lifecycle import LifecycleState, TransitionCallbackReturn
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import Image

from fal_core.annotations.labels import get_label_kind
from fal_core.config.schema import RobotConfig
from fal_core.errors import InputError
from fal_core.images.frames import FrameError
from fal_core.task import Prediction
from fal_core.utils.processes import Worker
from fal_msgs.msg import Observation
from fal_robot.cameras import subscription
from fal_robot.cameras.level_store import LevelStore
from fal_robot.collection.cache import ScoredFrame
from fal_robot.collection.scoring import StreamScorer
from fal_robot.nodes import diagnostics, messages
from fal_robot.nodes.lifecycle import ManagedNode
from fal_robot.sync.model_manager import DeployedModel, ModelManager
from fal_ros.process import create_steady_timer

MAX_CAPTURE_AGE_SECONDS = 30.0  # an older frame does not show what the operator sees

log = logging.getLogger(__name__)


class PerceptionNode(ManagedNode):
    """Publishes the prediction for each frame, and passes the scored frame to `on_frame`."""

    def __init__(
        self,
        config: RobotConfig,
        state_directory: Path,
        models: ModelManager,
        on_frame: Callable[[ScoredFrame], None],
    ) -> None:
        super().__init__("perception", namespace=config.namespace)
        self._settings = config.robot
        self._level_store = LevelStore(state_directory / "ranges.json")
        self._camera_options = {
            self.resolve_topic_name(topic): value for topic, value in config.robot.camera_options.items()
        }
        self._models = models
        self._activity = models.camera_activity
        self._on_frame = on_frame
        self._cameras: list[subscription.CameraSubscription] = []
        self._pending_messages: dict[subscription.CameraSubscription, Any] = {}
        self._worker: Worker | None = None
        self._processed_count = 0
        self._observation_publisher = self._create_output_publisher(Observation, "observations", 10)
        self._debug_publishers = self._create_camera_publishers(Image, "debug_image", 1)
        self._label_publishers = {
            label_topic.name: self._create_camera_publishers(
                label_topic.message_type, label_topic.name, label_topic.depth
            )
            for output in messages.LABEL_OUTPUTS.values()
            if (label_topic := output.topic)
        }
        if unknown := sorted(self._camera_options.keys() - self._debug_publishers.keys()):
            log.warning(
                "robot.camera_options has topics that are not in robot.cameras: %s", ", ".join(unknown)
            )
        create_steady_timer(self, 0.1, self._update_subscriptions)
        diagnostics.publish_every_second(self, config.name, self._iter_diagnostics)

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._models.restore_release()
        return super().on_configure(state)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._cameras = [
            subscription.CameraSubscription(
                self,
                topic,
                self._level_store.create_decoder(topic, self._camera_options.get(topic)),
                self._enqueue_message,
            )
            for topic in self._debug_publishers
        ]
        self._worker = Worker("perception", self._process_next_frame, interval=0.5)
        self._worker.start()
        return super().on_activate(state)

    def stop_processing(self) -> None:
        for camera in self._cameras:
            camera.close()
        if self._worker:
            self._worker.stop()
        self._cameras, self._pending_messages, self._worker = [], {}, None
        self._activity.idle.set()

    def _create_output_publisher(self, message_type: type, topic: str, depth: int) -> Any:
        options = QoSOverridingOptions.with_default_policies()
        return self.create_lifecycle_publisher(message_type, topic, depth, qos_overriding_options=options)

    def _create_camera_publishers(self, message_type: type, name: str, depth: int) -> dict[str, Any]:
        """Return one publisher per camera, keyed by the camera's resolved topic."""
        return {
            self.resolve_topic_name(topic): self._create_output_publisher(
                message_type, f"{name}_{index}" if index else name, depth
            )
            for index, topic in enumerate(self._settings.cameras)
        }

    def _update_subscriptions(self) -> None:
        for camera in self._cameras:
            camera.update_subscription()

    def score_latest_frames(self) -> list[ScoredFrame]:
        """Score each camera's newest frame, ignoring the rate limit. Raise `InputError` if none has one."""
        deployed = self._models.deployed
        if deployed is None:
            raise InputError("this robot has no model yet")
        scored_frames, problem = [], f"no camera has sent a frame in {MAX_CAPTURE_AGE_SECONDS:.0f} s"
        for camera in self._cameras:
            if camera.latest_message is not None and camera.get_idle_seconds() < MAX_CAPTURE_AGE_SECONDS:
                try:
                    scored_frames.append(self._run_inference(deployed, camera, camera.latest_message)[0])
                except FrameError as error:
                    problem = f"{camera.topic}: {error}"
        if not scored_frames:
            raise InputError(problem)
        return scored_frames

    def _enqueue_message(self, camera: subscription.CameraSubscription) -> None:
        self._pending_messages[camera] = camera.latest_message
        if self._worker:
            self._worker.wake()

    def _process_next_frame(self) -> bool:
        deployed, now = self._models.deployed, time.monotonic()
        due_cameras = [camera for camera in list(self._pending_messages) if camera.due_at <= now]
        if deployed is None or not due_cameras:
            self._activity.idle.set()
            return False
        self._activity.idle.clear()
        camera = due_cameras[0]  # the one that has waited longest
        message = self._pending_messages.pop(camera)
        if self._settings.max_rate:
            period = 1 / self._settings.max_rate
            # Counted from the due time, or each wait for the next frame would lower the rate.
            camera.due_at = max(camera.due_at, now - period / 2) + period if camera.due_at else now + period
        try:
            scored_frame, prediction = self._run_inference(deployed, camera, message)
        except FrameError as error:
            camera.undecodable_count += 1
            camera.decode_problem = str(error)
            return True
        camera.decode_problem = ""
        header, classes = message.header, deployed.model.classes
        observation = messages.build_observation(header, scored_frame, prediction, classes)
        self._observation_publisher.publish(observation)
        if label_topic := messages.LABEL_OUTPUTS[get_label_kind(prediction.label)].topic:
            publisher = self._label_publishers[label_topic.name][camera.topic]
            if publisher.get_subscription_count():
                publisher.publish(label_topic.build_message(observation, prediction.label))
        self._on_frame(scored_frame)
        if (debug_publisher := self._debug_publishers[camera.topic]).get_subscription_count():
            debug_publisher.publish(
                messages.build_debug_image(header, scored_frame.frame.image, prediction, classes)
            )
        self._level_store.save_levels(camera.topic, camera.decoder)
        self._processed_count += 1
        return True

    def _run_inference(
        self, deployed: DeployedModel, camera: subscription.CameraSubscription, message: Any
    ) -> tuple[ScoredFrame, Prediction]:
        frame = camera.decoder.decode_message(message)
        self._activity.frame_shapes[camera.topic] = frame.image.shape
        stamp_ns = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
        scorer = StreamScorer(deployed.model, deployed.scorer, self._settings)
        return scorer.score_frame(frame, camera.topic, stamp_ns, sequence=camera.topic)

    def _iter_diagnostics(self) -> Iterator[Any]:
        if self._worker is None:
            return
        if deployed := self._models.deployed:
            values = {
                "model": deployed.release.model,
                "runtime": deployed.model.runtime_name,
                "frames": self._processed_count,
            }
            yield diagnostics.build_status("model", self._worker.problem, diagnostics.ERROR, **values)
        else:
            problem = self._models.restore_problem or "Waiting for the first model from the cloud."
            yield diagnostics.build_status("model", problem, diagnostics.WARN)
        for camera in self._cameras:
            counts = {
                "frames": camera.received_count,
                "lost": camera.lost_count,
                "undecodable": camera.undecodable_count,
            }
            yield diagnostics.build_status(camera.topic, camera.get_problem(), diagnostics.ERROR, **counts)
