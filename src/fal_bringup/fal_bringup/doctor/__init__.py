"""The checks of `fal doctor`. They need none of the cloud's libraries, and change nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fal_bringup.doctor import accelerator, connection, disk, ros
from fal_bringup.doctor.finding import Finding
from fal_core.config.files import read_config
from fal_core.config.schema import FleetConfig, RobotConfig
from fal_robot import state

MODEL_MEGABYTES = 1200  # two of the largest models, since both are on disk during a model swap
CLOUD_MEGABYTES = 2000


def check_robot(
    config_path: Path, state_directory: Path | None, ros_args: Sequence[str]
) -> Iterator[Finding]:
    """Check ROS, the cameras, the accelerator, the disk and the cloud connection of one robot."""
    config = read_config(RobotConfig, config_path)
    state_directory = state.get_state_directory(config, config_path, state_directory)
    cached_megabytes = sum(path.stat().st_size for path in state_directory.glob("cache.db*")) / 1e6
    yield from (findings := list(ros.check_ros(config_path, ros_args)))
    if all(finding.check != accelerator.CHECK_NAME for finding in findings):  # no running robot reported it
        yield accelerator.check_stored_release(
            state_directory / state.MODELS_DIRECTORY, config.cloud.public_key
        )
    yield disk.check_disk(
        state_directory,
        max(config.robot.cache_megabytes - cached_megabytes, 0) + MODEL_MEGABYTES,
        "Free some space, lower robot.cache_megabytes, or specify another directory with --workdir.",
    )
    yield from connection.check_robot_connection(config.cloud)


def check_machine(
    fleet_directory: Path, config_path: Path | None, ros_args: Sequence[str]
) -> Iterator[Finding]:
    """Check ROS, the accelerator and the disk. Given a fleet's `config_path`, also check its cloud."""
    server = config_path and read_config(FleetConfig, config_path).server
    yield from ros.check_ros(None, ros_args)
    yield accelerator.check_fleet_model(fleet_directory) if server else accelerator.check_libraries()
    yield disk.check_disk(fleet_directory, CLOUD_MEGABYTES, "Free some space, or move the fleet directory.")
    if server:
        yield from connection.check_cloud_connection(server, fleet_directory)
