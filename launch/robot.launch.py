"""One robot of a fleet, as `fal robot` runs it."""

from launch.actions import DeclareLaunchArgument

from fal_bringup import launching, plan


def create_actions(values):
    config_path = launching.expand_path(values["file"])
    robot = plan.plan_robot(config_path, launching.get_optional_path(values, "workdir"))
    return [launching.create_node(robot, values, values.get("namespace"))]


def generate_launch_description():
    arguments = [
        DeclareLaunchArgument("file", description="The robot's config file, from `fal robots add`."),
        launching.declare_optional("workdir", "State directory. Defaults to NAME.state, beside the file."),
        launching.declare_optional("namespace", "Namespace of its nodes and topics. Defaults to its name."),
        launching.declare_optional("params_file", "ROS parameters, which override the file's robot section."),
        launching.FLEET_NAMESPACE,
        launching.USE_SIM_TIME,
    ]
    return launching.build_description(arguments, create_actions)
