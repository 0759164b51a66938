"""Registration of a robot with settings of its own."""

import copy
from collections.abc import Sequence
from pathlib import Path

from fal_cloud.coordination import robots
from fal_cloud.fleet import Fleet
from fal_core.config.files import override_config, read_config
from fal_core.config.schema import FleetConfig
from fal_core.errors import InputError


def add_robot(
    fleet: Fleet, name: str, cameras: Sequence[str] | None = None, profile_path: Path | None = None
) -> Path:
    """Register robot `name`, and return the path of its config file, which contains its secrets.

    The `robot` section of `profile_path`, and then the topics in `cameras`, override the fleet's settings for
    this robot only.
    """
    settings = {}
    if profile_path:
        profile = read_config(FleetConfig, profile_path)
        if other_sections := sorted(profile.model_fields_set - {"robot"}):
            raise InputError(
                f"{profile_path} sets {', '.join(other_sections)}; a robot's profile has only `robot:`"
            )
        settings = profile.robot.model_dump(exclude_unset=True)
    if cameras:
        settings["cameras"] = cameras
    fleet = copy.copy(fleet)  # the caller's config must not change
    fleet.config = override_config(fleet.config, "--camera", robot=settings)
    config_path = fleet.directory / "robots" / f"{name}.yaml"
    robots.register_robot(fleet, name, config_path)
    return config_path
