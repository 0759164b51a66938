"""The process that drives each Gazebo robot around its route: `pose` in, `cmd_vel` out."""

import argparse
import math
from collections.abc import Sequence

from geometry_msgs.msg import PoseStamped, Twist, Vector3
from rclpy.node import Node

from fal_core.errors import run_and_exit
from fal_ros.process import open_ros_context, parse_with_ros_args, spin_until_stopped
from fal_sim.gazebo import layout
from fal_sim.gazebo.steering import RouteFollower
from fal_sim.names import make_robot_names


class PatrolNode(Node):
    """Controls one robot. Its clock is the simulation time in the stamps of the poses."""

    def __init__(self, robot: str, follower: RouteFollower) -> None:
        super().__init__("patrol", namespace=robot, start_parameter_services=False)
        self._follower = follower
        self._command_publisher = self.create_publisher(Twist, "cmd_vel", 1)
        self.create_subscription(PoseStamped, "pose", self._on_pose, 1)

    def _on_pose(self, message: PoseStamped) -> None:
        position, orientation, stamp = message.pose.position, message.pose.orientation, message.header.stamp
        pose = layout.Pose(position.x, position.y, 2 * math.atan2(orientation.z, orientation.w))
        speed, turn_rate = self._follower.compute_command(pose, stamp.sec + stamp.nanosec / 1e9)
        self._command_publisher.publish(Twist(linear=Vector3(x=speed), angular=Vector3(z=turn_rate)))


def run(robot_count: int, ros_args: Sequence[str]) -> None:
    with open_ros_context(ros_args):
        nodes = [
            PatrolNode(name, RouteFollower(layout.build_route(index, robot_count), seed=index))
            for index, name in enumerate(make_robot_names(robot_count))
        ]
        spin_until_stopped(nodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", type=int, required=True, help="number of robots in the world")
    args, ros_args = parse_with_ros_args(parser)
    run_and_exit(lambda: run(args.robots, ros_args))


if __name__ == "__main__":
    main()
