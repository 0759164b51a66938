"""The Gazebo processes of a plan: the server, a bridge to ROS, and the robots' patrol controller."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

from ament_index_python import PackageNotFoundError, get_package_prefix

from fal_bringup.plan import SINGLE_THREAD_ENVIRONMENT, Process, build_python_command
from fal_core.errors import InputError
from fal_sim.gazebo import layout, world


def check_requirements(robot_count: int, gui: bool) -> None:
    """Raise InputError unless Gazebo can run with these options. Call this before writing any file."""
    if not 1 <= robot_count <= layout.MAX_ROBOTS:
        raise InputError(
            f"the Gazebo warehouse takes from 1 to {layout.MAX_ROBOTS} robots, not {robot_count}"
        )
    if shutil.which("gz") is None:
        raise InputError("Gazebo's `gz` command is not on PATH; run `make gazebo`, which installs it")
    if gui and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise InputError("Gazebo's window needs a display, and DISPLAY is not set; run it headless")
    _find_bridge_command()


def plan_processes(world_directory: Path, robot_count: int, seed: int, gui: bool) -> list[Process]:
    """Write the world into `world_directory`, and return its processes. The world starts paused."""
    world_directory = world_directory.absolute()
    world.write_world(world_directory, robot_count, seed)
    # Quoted, since ROS reads a parameter's value as YAML.
    config_parameter = (
        f"config_file:={json.dumps(str(world_directory / world.BRIDGE_CONFIG_FILE_NAME), ensure_ascii=False)}"
    )
    return [
        Process(
            "gazebo-server",
            ["gz", "sim", "-s", "--headless-rendering", "-v", "2", world_directory / world.SDF_FILE_NAME],
        ),
        Process(
            "gazebo-bridge",
            [*_find_bridge_command(), "--ros-args", "-p", config_parameter],
            SINGLE_THREAD_ENVIRONMENT,
        ),
        Process(
            "gazebo-patrol",
            build_python_command("fal_sim.gazebo.patrol", "--robots", str(robot_count)),
            SINGLE_THREAD_ENVIRONMENT,
        ),
        *([Process("gazebo-window", ["gz", "sim", "-g"])] if gui else []),
    ]


def _find_bridge_command() -> list[str | Path]:
    try:
        return [Path(get_package_prefix("ros_gz_bridge"), "lib/ros_gz_bridge/parameter_bridge")]
    except (PackageNotFoundError, OSError):  # the latter if AMENT_PREFIX_PATH is not set
        if importlib.util.find_spec("gz") and importlib.util.find_spec("gz.transport"):
            return build_python_command("fal_sim.gazebo.bridge")
    raise InputError(
        "Gazebo needs a bridge to ROS; install ros_gz_bridge, or run `make gazebo`, which includes one"
    )
