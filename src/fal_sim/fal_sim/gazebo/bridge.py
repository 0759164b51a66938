"""Replaces `ros_gz_bridge` where that is not installed, with the same config file, topics and QoS."""

import array
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from builtin_interfaces.msg import Time
from geometry_msgs.msg import Point, Pose, PoseStamped, Quaternion, Twist
from gz import transport
from gz.msgs import clock_pb2, image_pb2, pose_pb2, twist_pb2
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from fal_core.errors import run_and_exit
from fal_ros.process import open_ros_context, spin_until_stopped

QUEUE_DEPTH = 10


def _convert_time(time: Any) -> Time:
    return Time(sec=time.sec, nanosec=time.nsec)


def _convert_header(header: Any) -> Header:
    frame_id = next((pair.value[0] for pair in header.data if pair.key == "frame_id"), "")
    return Header(stamp=_convert_time(header.stamp), frame_id=frame_id.replace("::", "/"))


def _convert_clock(clock: Any) -> Clock:
    return Clock(clock=_convert_time(clock.sim))


def _convert_image(image: Any) -> Image:
    shape = {"width": image.width, "height": image.height, "step": 3 * image.width}
    return Image(
        header=_convert_header(image.header), encoding="rgb8", data=array.array("B", image.data), **shape
    )


def _convert_pose(pose: Any) -> PoseStamped:
    gz_position, gz_orientation = pose.position, pose.orientation
    position = Point(x=gz_position.x, y=gz_position.y, z=gz_position.z)
    orientation = Quaternion(x=gz_orientation.x, y=gz_orientation.y, z=gz_orientation.z, w=gz_orientation.w)
    return PoseStamped(
        header=_convert_header(pose.header), pose=Pose(position=position, orientation=orientation)
    )


def _convert_twist(twist: Twist) -> Any:
    linear, angular = (
        {"x": vector.x, "y": vector.y, "z": vector.z} for vector in (twist.linear, twist.angular)
    )
    return twist_pb2.Twist(linear=linear, angular=angular)


# Maps a Gazebo type name to its class, the ROS class, and the converter for the one direction in use.
MESSAGE_TYPES: dict[str, tuple[type, type, Callable[[Any], Any]]] = {
    "gz.msgs.Clock": (clock_pb2.Clock, Clock, _convert_clock),
    "gz.msgs.Image": (image_pb2.Image, Image, _convert_image),
    "gz.msgs.Pose": (pose_pb2.Pose, PoseStamped, _convert_pose),
    "gz.msgs.Twist": (twist_pb2.Twist, Twist, _convert_twist),
}


class BridgeNode(Node):
    """Forwards the topics listed in the file that the `config_file` parameter names."""

    def __init__(self) -> None:
        super().__init__("ros_gz_bridge")
        self._gz_node = transport.Node()
        for topic in json.loads(Path(self.declare_parameter("config_file", "").value).read_text()):
            self._add_topic(topic)

    def stop(self) -> None:
        """Unsubscribe, since Gazebo's threads must not call into an interpreter that is shutting down."""
        for topic in self._gz_node.subscribed_topics():
            self._gz_node.unsubscribe(topic)

    def _add_topic(self, topic: dict[str, str]) -> None:
        gz_type, ros_type, convert = MESSAGE_TYPES[topic["gz_type_name"]]
        gz_name, ros_name = topic["gz_topic_name"], topic["ros_topic_name"]
        if topic["direction"] == "GZ_TO_ROS":
            publisher = self.create_publisher(ros_type, ros_name, QUEUE_DEPTH)
            self._gz_node.subscribe(gz_type, gz_name, lambda message: publisher.publish(convert(message)))
        else:
            publisher = self._gz_node.advertise(gz_name, gz_type)
            self.create_subscription(
                ros_type, ros_name, lambda message: publisher.publish(convert(message)), QUEUE_DEPTH
            )


def run(ros_args: Sequence[str]) -> None:
    with open_ros_context(ros_args):
        bridge = BridgeNode()
        spin_until_stopped([bridge])
        bridge.stop()


if __name__ == "__main__":
    run_and_exit(lambda: run(sys.argv[1:]))
