"""The lifecycle node that connects the collector to the fleet's topics."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rclpy.lifecycle import LifecycleState, TransitionCallbackReturn

from fal_core.config.schema import RobotConfig
from fal_core.errors import InputError
from fal_core.fleet.rounds import Action, Round
from fal_core.utils.files import write_durably
from fal_msgs.msg import RobotStatus
from fal_robot.collection.cache import FrameCache, ScoredFrame
from fal_robot.collection.collector import Collector
from fal_robot.nodes import diagnostics
from fal_robot.nodes.lifecycle import ManagedNode
from fal_robot.nodes.parameters import declare_settings
from fal_robot.sync.client import CloudClient
from fal_robot.sync.model_manager import ModelManager
from fal_robot.sync.uplink import Uplink
from fal_ros import fleet
from fal_ros.process import create_steady_timer

PAUSED_FILENAME = "paused"

log = logging.getLogger(__name__)


class CollectorNode(ManagedNode):
    """Opens the cache in `state_directory` when configured, and runs a `Collector` while active."""

    def __init__(self, config: RobotConfig, state_directory: Path, models: ModelManager) -> None:
        super().__init__("collector", namespace=config.namespace)
        self.config = declare_settings(self, config)
        self._state_directory, self._models = state_directory, models
        settings = self.config.robot
        uplink = Uplink(
            settings.daily_megabytes, settings.upload_kilobytes_per_second, state_directory / "uplink.json"
        )
        self._cloud = CloudClient(config.cloud, uplink)
        self._cache: FrameCache | None = None
        self._collector: Collector | None = None
        self._fleet_subscriptions: list[Any] = []
        self._proposal_publisher = (
            fleet.PROPOSED_ACTIONS.create_publisher(self) if self.config.robot.take_turns else None
        )
        self._status_publisher = self.create_lifecycle_publisher(RobotStatus, "status", 1)
        create_steady_timer(self, 1.0, self._publish_status)
        diagnostics.publish_every_second(self, config.name, self._iter_diagnostics)

    def add_frame(self, scored_frame: ScoredFrame) -> None:
        """Pass a frame to the collector, or drop it if the node is not active."""
        if collector := self._collector:
            collector.add_frame(scored_frame)

    def capture_frame(self, scored_frame: ScoredFrame) -> None:
        """Cache a frame unconditionally. Raise `InputError` if the node is not active."""
        if self._collector is None:
            raise InputError("the collector is not active")
        self._collector.capture_frame(scored_frame)

    def set_paused(self, paused: bool) -> None:
        """Pause or resume collection. The state is persisted, so a restart in a private area stays paused."""
        if paused:
            write_durably(self._state_directory / PAUSED_FILENAME, b"")
        else:
            (self._state_directory / PAUSED_FILENAME).unlink(missing_ok=True)
        if self._collector:
            self._collector.sync_service.paused = paused
            self._collector.sync_service.force_sync()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._models.restore_release()
        try:
            self._cache = FrameCache(self._state_directory / "cache.db", self.config.robot)
        except InputError as error:
            log.error("%s", error)
            return TransitionCallbackReturn.FAILURE
        return super().on_configure(state)

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._cache is not None
        self._collector = Collector(
            self.config, self._cache, self._models, self._cloud, self._publish_proposal, self._is_on_graph
        )
        self._collector.sync_service.paused = (self._state_directory / PAUSED_FILENAME).exists()
        self._collector.start()
        if self._proposal_publisher:
            topics = (fleet.ROUNDS, fleet.ACCEPTED_ACTIONS)
            self._fleet_subscriptions = [
                topic.create_subscription(self, self._handle_message) for topic in topics
            ]
        return super().on_activate(state)

    def stop_processing(self) -> None:
        while self._fleet_subscriptions:
            self.destroy_subscription(self._fleet_subscriptions.pop())
        if self._collector:
            self._collector.stop()
        self._collector = None

    def stop(self) -> None:
        self.stop_processing()
        if self._cache is not None:
            self._cache.close()
        self._cache = None

    def _handle_message(self, message: Round | Action) -> None:
        if self._collector:
            self._collector.handle_message(message)

    def _publish_proposal(self, action: Action) -> None:
        if self._proposal_publisher:
            self._cloud.uplink.reserve_bytes(fleet.get_serialized_size(action), is_frame=False)
            self._proposal_publisher.publish(fleet.to_ros(action))

    def _is_on_graph(self) -> bool:
        return self._proposal_publisher is not None and self._proposal_publisher.get_subscription_count() > 0

    def _publish_status(self) -> None:
        if self._collector is None or self._cache is None:
            return
        deployed, round_ = self._models.deployed, self._collector.relay.round
        status = RobotStatus(
            robot=self.config.name,
            model=deployed.release.model if deployed else 0,
            round=round_.id if round_ else 0,
            frames_seen=self._cache.frames_seen,
            cache_frames=len(self._cache),
            cache_bytes=self._cache.total_bytes,
            paused=self._collector.sync_service.paused,
            linked=self._collector.sync_service.is_connected,
            problem=self._collector.problem,
        )
        status.header.stamp = self.get_clock().now().to_msg()
        self._status_publisher.publish(status)

    def _iter_diagnostics(self) -> Iterator[Any]:
        if self._collector and self._cache is not None:
            values = {
                "cache_frames": len(self._cache),
                "cache_bytes": self._cache.total_bytes,
                "poor_frames": self._collector.low_quality_frame_count,
                "paused": self._collector.sync_service.paused,
            }
            yield diagnostics.build_status("cloud", self._collector.problem, diagnostics.WARN, **values)
