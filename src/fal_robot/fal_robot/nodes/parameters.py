"""The robot's settings as ROS parameters, which override its config file."""

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node

from fal_core.config.files import override_config
from fal_core.config.schema import RobotConfig, RobotSettings


def declare_settings(node: Node, config: RobotConfig) -> RobotConfig:
    """Declare a read-only parameter for each robot setting, and return `config` with their values."""
    values = {}
    for name in RobotSettings.model_fields.keys() - {"camera_options"}:  # a parameter cannot hold a map
        # Dynamic typing leaves validation and its error messages to the config schema.
        descriptor = ParameterDescriptor(
            description=RobotSettings.model_fields[name].description, read_only=True, dynamic_typing=True
        )
        values[name] = node.declare_parameter(
            name, _to_parameter_value(getattr(config.robot, name)), descriptor
        ).value
    return override_config(config, "ROS parameters", robot=values)


def _to_parameter_value(value: object) -> object:
    return None if value == [] else value  # an empty list has no ROS type
