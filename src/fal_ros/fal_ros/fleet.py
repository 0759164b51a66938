"""The topics that a fleet shares, and conversion between `fal_core` messages and `fal_msgs`."""

import array
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import serialize_message

from fal_core.fleet.rounds import Action, Round
from fal_msgs import msg

MESSAGE_TYPES = {Round: msg.Round, Action: msg.Action}


@dataclass(frozen=True)
class FleetTopic:
    """A topic that carries the `fal_core` dataclass `message_type`, with a history of `depth` messages."""

    name: str
    message_type: type
    depth: int

    def create_publisher(self, node: Node) -> Any:
        """Return a publisher on `node`. It takes messages from `to_ros`."""
        return node.create_publisher(MESSAGE_TYPES[self.message_type], self.name, self._build_qos())

    def create_subscription(self, node: Node, callback: Callable[[Any], None]) -> Any:
        """Subscribe on `node`. `callback` receives instances of `message_type`."""
        return node.create_subscription(
            MESSAGE_TYPES[self.message_type],
            self.name,
            lambda message: callback(self._from_ros(message)),
            self._build_qos(),
        )

    def _build_qos(self) -> QoSProfile:
        # Transient local, so that a robot that restarts within a round can still take its turn.
        return QoSProfile(depth=self.depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)

    def _from_ros(self, message: Any) -> Any:
        values = {field.name: getattr(message, field.name) for field in dataclasses.fields(self.message_type)}
        return self.message_type(**{name: _to_builtin(value) for name, value in values.items()})


# Absolute, because every robot has its own namespace. Remap them to put two fleets on one graph.
ROUNDS = FleetTopic("/fleet/rounds", Round, depth=1)
PROPOSED_ACTIONS = FleetTopic("/fleet/actions/proposed", Action, depth=16)
ACCEPTED_ACTIONS = FleetTopic("/fleet/actions/accepted", Action, depth=2000)


def to_ros(message: Round | Action) -> Any:
    """Convert a `fal_core` message to the `fal_msgs` message with the same fields."""
    values = {
        name: array.array("B", value) if isinstance(value, bytes) else value
        for name, value in vars(message).items()
    }
    return MESSAGE_TYPES[type(message)](**values)


def get_serialized_size(message: Round | Action) -> int:
    """Return the size of `message` in bytes, as CDR."""
    return len(serialize_message(to_ros(message)))


def _to_builtin(value: Any) -> Any:
    if isinstance(value, array.array):
        return value.tobytes() if value.typecode == "B" else value.tolist()
    return value
