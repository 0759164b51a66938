"""The ROS node that connects the coordinator to the fleet's topics."""

import logging
from collections.abc import Callable, Iterable

from rclpy.node import Node

from fal_cloud.coordination.coordinator import Coordinator
from fal_cloud.store import StoreError
from fal_cloud.training.jobs import JobRunner
from fal_core.fleet.rounds import Action, Round
from fal_ros import fleet
from fal_ros.process import create_steady_timer

TICK_SECONDS = 0.2

log = logging.getLogger(__name__)


class CoordinatorNode(Node):
    """Ticks `jobs` and `coordinator` on a timer, and relays rounds and actions."""

    def __init__(self, coordinator: Coordinator, jobs: JobRunner) -> None:
        super().__init__("coordinator", namespace="/fleet")
        self._coordinator = coordinator
        self._jobs = jobs
        self._publishers_by_type = {
            Round: fleet.ROUNDS.create_publisher(self),
            Action: fleet.ACCEPTED_ACTIONS.create_publisher(self),
        }
        self._last_error = ""
        fleet.PROPOSED_ACTIONS.create_subscription(self, self._on_action)
        create_steady_timer(self, TICK_SECONDS, lambda: self._publish_results(self._run_tick))

    def _run_tick(self) -> list[Round | Action]:
        self._jobs.tick()
        return self._coordinator.tick()

    def _on_action(self, action: Action) -> None:
        self._publish_results(
            lambda: self._coordinator.receive_action(action, fleet.get_serialized_size(action))
        )

    def _publish_results(self, produce_messages: Callable[[], Iterable[Round | Action]]) -> None:
        try:
            messages = produce_messages()
        except StoreError as error:  # such as a full disk; a later tick resumes from the store
            if str(error) != self._last_error:
                log.error("Rounds are paused, since %s", error)
            self._last_error = str(error)
            return
        for message in messages:
            self._publishers_by_type[type(message)].publish(fleet.to_ros(message))
