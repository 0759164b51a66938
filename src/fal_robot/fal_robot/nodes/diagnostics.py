"""Reports on /diagnostics, as REP 107 describes."""

from collections.abc import Callable, Iterable

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from fal_ros.process import create_steady_timer

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR


def build_status(name: str, problem: str, level: bytes = ERROR, **values: object) -> DiagnosticStatus:
    """Return a status at `level` if `problem` is not empty, and OK otherwise."""
    pairs = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
    return DiagnosticStatus(name=name, level=level if problem else OK, message=problem or "OK", values=pairs)


def publish_every_second(
    node: Node, robot: str, get_statuses: Callable[[], Iterable[DiagnosticStatus]]
) -> None:
    """Publish the result of `get_statuses` at 1 Hz, with `robot` as the hardware id."""
    publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish_statuses() -> None:
        array = DiagnosticArray(status=list(get_statuses()))
        array.header.stamp = node.get_clock().now().to_msg()
        for entry in array.status:
            entry.name, entry.hardware_id = f"{robot}/{node.get_name()}: {entry.name}", robot
        if array.status:
            publisher.publish(array)

    create_steady_timer(node, 1.0, publish_statuses)
