"""A fleet's cloud, as `fal cloud` runs it."""

from launch.actions import DeclareLaunchArgument

from fal_bringup import launching, plan
from fal_bringup.cli.options import DEFAULT_WORKDIR


def create_actions(values):
    fleet_directory = launching.expand_path(values["workdir"])
    cloud = plan.plan_cloud(fleet_directory, launching.get_optional_path(values, "config"))
    return [launching.create_node(cloud, values, launching.get_fleet_namespace(values))]


def generate_launch_description():
    arguments = [
        DeclareLaunchArgument(
            "workdir", default_value=str(DEFAULT_WORKDIR), description="Fleet directory, from `fal init`."
        ),
        launching.declare_optional("config", "Config file to use instead of the fleet directory's fal.yaml."),
        launching.FLEET_NAMESPACE,
        launching.USE_SIM_TIME,
    ]
    return launching.build_description(arguments, create_actions)
