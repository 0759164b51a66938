"""The services that operators call on a robot."""

from collections.abc import Callable
from typing import Any

import apsw
from std_srvs.srv import Trigger

from fal_core.errors import InputError
from fal_robot.nodes.collector_node import CollectorNode
from fal_robot.nodes.perception_node import PerceptionNode


def create_control_services(collector: CollectorNode, perception: PerceptionNode) -> None:
    """Create the `pause`, `resume` and `capture` services on the collector node."""

    def pause_collection() -> str:
        collector.set_paused(True)
        return "paused"

    def resume_collection() -> str:
        collector.set_paused(False)
        return "collecting"

    def capture_frames() -> str:
        scored_frames = perception.score_latest_frames()
        for scored_frame in scored_frames:
            collector.capture_frame(scored_frame)
        return " ".join(scored_frame.frame.id for scored_frame in scored_frames)

    for name, control in {
        "pause": pause_collection,
        "resume": resume_collection,
        "capture": capture_frames,
    }.items():
        collector.create_service(Trigger, name, _make_trigger_callback(control))


def _make_trigger_callback(control: Callable[[], str]) -> Callable[[Any, Any], Any]:
    def handle_request(_: Any, response: Any) -> Any:
        try:
            response.message, response.success = control(), True
        except (InputError, OSError, apsw.Error) as error:
            response.message, response.success = str(error), False
        return response

    return handle_request
